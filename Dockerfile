# Two images: `server`, the default, and `agent`. See docs/guides/deployment.md.

FROM python:3.11-slim AS base
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
# New volumes take their owner from these folders.
RUN useradd --uid 10001 --create-home opwatch \
    && install -d -o opwatch -g opwatch /var/lib/opwatch /var/lib/opwatch-host
WORKDIR /var/lib/opwatch

FROM base AS agent
RUN apt-get update \
    && apt-get install -y --no-install-recommends build-essential cmake git \
    && rm -rf /var/lib/apt/lists/*
# Such as [cuda].
ARG EXTRAS=""
RUN --mount=target=/source pip install --constraint /source/constraints.txt "/source/agents${EXTRAS}"
ENV OPWATCH_AGENT_HOME=/var/lib/opwatch
USER 10001
CMD ["opwatch-agent", "watch", "/etc/opwatch/watch.toml"]

FROM base AS server
RUN --mount=target=/source pip install --constraint /source/constraints.txt /source
ENV OPWATCH_DATABASE_URL=sqlite:////var/lib/opwatch/opwatch.db
USER 10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=10s --start-period=60s \
    CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:8000/healthz', trust_env=False).raise_for_status()"]
CMD ["opwatch", "serve", "--host", "0.0.0.0", "--port", "8000"]
