// Draws each `.chart` with Plotly: from its `data-figure`, or from its `data-source` once in view.
"use strict";

const CONFIG = { displayModeBar: false, responsive: true, doubleClick: false, showTips: false };
// In pixels: a label's character, the gap between two labels, and the value axis beside the plot.
const WIDTHS = { character: 7, gap: 12, valueAxis: 80 };
const figures = new Map();

function themed(part) {
  const style = getComputedStyle(document.documentElement);
  return JSON.parse(JSON.stringify(part), (key, value) => {
    const variable = /(color|family)$/.test(key) && /^var\((.+)\)$/.exec(value);
    return variable ? style.getPropertyValue(variable[1]).trim() : value;
  });
}

function layoutFor(chart, layout) {
  const axis = {
    automargin: true,
    fixedrange: true,
    zeroline: false,
    gridcolor: "var(--rule)",
    linecolor: "var(--edge)",
    tickcolor: "var(--edge)",
    ticklen: 4,
    ticklabelstandoff: 4,
  };
  const font = { family: "var(--sans)", size: 11, color: "var(--muted)" };
  // On a touch screen a drag scrolls the page.
  const selects = chart.matches(".selectable") && matchMedia("(pointer: fine)").matches;
  return {
    ...layout,
    font,
    xaxis: { ...axis, fixedrange: !selects, ...spacedTicks(chart, layout.xaxis) },
    yaxis: { ...axis, ...layout.yaxis },
    margin: { t: chart.matches(".small") ? 8 : 24, r: 6, b: 6, l: 6 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    hovermode: "closest",
    hoverlabel: {
      align: "left",
      bgcolor: "var(--panel)",
      font: { ...font, size: 12, color: "var(--text)" },
    },
    dragmode: selects && "select",
    selectdirection: "h",
  };
}

// Leaves out each tick whose label would touch the one before it. Ticks need not be evenly spaced.
function spacedTicks(chart, axis) {
  if (!axis?.tickvals?.length) return axis;
  const places = axis.type === "log" ? axis.tickvals.map(Math.log10) : axis.tickvals;
  const [low, high] = axis.range ?? [places[0], places.at(-1)];
  const pixels = Math.max(1, chart.clientWidth - WIDTHS.valueAxis) / (high - low || 1);
  let taken = -Infinity;
  const fits = places.map((place, index) => {
    const characters = Math.max(...axis.ticktext[index].split("<br>").map((line) => line.length));
    const half = (characters * WIDTHS.character + WIDTHS.gap) / 2;
    if (place * pixels - half < taken) return false;
    taken = place * pixels + half;
    return true;
  });
  const spaced = (items) => items.filter((_, index) => fits[index]);
  return { ...axis, tickvals: spaced(axis.tickvals), ticktext: spaced(axis.ticktext) };
}

function plot(chart) {
  const { data, layout } = figures.get(chart);
  return Plotly.react(chart, themed(data), themed(layoutFor(chart, layout)), CONFIG);
}

function leaveBlank(chart, reason) {
  chart.classList.add("blank");
  chart.textContent = reason;
}

async function draw(chart, figure) {
  if (!figure.data.length) return leaveBlank(chart, "No points on the default branch");
  figures.set(chart, figure);
  await plot(chart);
  if (figure.runs) listen(chart, figure.runs);
  if (figure.linked) follow(chart);
  chart.dataset.drawn = "";
  // A narrower chart has room for fewer labels.
  let width = chart.clientWidth;
  new ResizeObserver(() => {
    if (chart.clientWidth && chart.clientWidth !== width) plot(chart);
    width = chart.clientWidth;
  }).observe(chart);
}

async function fetchAndDraw(chart) {
  const response = await fetch(chart.dataset.source).catch(() => null);
  if (response?.ok) await draw(chart, await response.json());
  else leaveBlank(chart, "The chart did not load. Reload the page to try again.");
}

// A point's customdata is its commit and its run.
function listen(chart, runs) {
  const selectable = chart.matches(".selectable");
  let picked = [];
  chart.on("plotly_click", ({ points: [point], event }) => {
    if (selectable && event.shiftKey) {
      picked = [...picked.slice(-1), point];
      select(picked);
    } else if (point.customdata[1]) {
      location.assign(`${runs}/${encodeURIComponent(point.customdata[1])}`);
    }
  });
  chart.on("plotly_selected", (selection) => {
    const points = selection?.points.filter((point) => point.customdata);
    if (points?.length) select(points);
  });
}

// In a linked figure, a point's customdata is the address that it leads to.
function follow(chart) {
  chart.on("plotly_click", ({ points: [point] }) => {
    if (point.customdata) location.assign(point.customdata);
  });
}

function select(points) {
  const ordered = points.toSorted((a, b) => a.x - b.x);
  const form = document.getElementById("selection");
  form.base.value = ordered[0].customdata[0];
  form.head.value = ordered.length > 1 ? ordered.at(-1).customdata[0] : "";
  if (form.head.value) form.querySelector("button").focus({ preventScroll: true });
}

// Zooming loads the range afresh, which brings back thinned points and keeps it in the address.
document.querySelector("[data-zoom]")?.addEventListener("click", ({ target: { form } }) => {
  if (!form.reportValidity()) return;
  const address = new URL(location);
  address.searchParams.set("from", form.base.value.trim());
  address.searchParams.set("to", form.head.value.trim());
  location.assign(address);
});

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      observer.unobserve(target);
      fetchAndDraw(target);
    }
  },
  { rootMargin: "100%" },
);

for (const chart of document.querySelectorAll(".chart")) {
  if (chart.dataset.source) observer.observe(chart);
  else draw(chart, JSON.parse(chart.dataset.figure));
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const chart of figures.keys()) plot(chart);
});
