"""A JSON Schema as entries of the record."""

LOWER_LIMITS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
UPPER_LIMITS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_LIMITS = (*LOWER_LIMITS, *UPPER_LIMITS, "pattern")


def entries(name, schema, flow, definitions, required=False, depth=8):
    """Yield the name and facts of a value, and of the values inside it down to `depth`."""
    alternatives = list(_alternatives(schema, definitions))
    facts = {"flow": flow, "types": sorted({_type(option) for option in alternatives})}
    present = [option for option in alternatives if option.get("type") != "null"]
    if present and all("enum" in option or "const" in option for option in present):
        values = [value for option in present for value in option.get("enum") or [option["const"]]]
        facts["values"] = sorted(values)
    if flow != "out":
        limits = {key: part[key] for part in (schema, *present) for key in _LIMITS if key in part}
        facts |= {"limits": limits} if limits else {}
        facts |= {"required": True} if required else {}
        facts |= {"default": schema["default"]} if schema.get("default") is not None else {}
    yield name, facts
    for option in present if depth else []:
        for part, inner in _parts(option):
            needed = part in option.get("required", [])
            yield from entries(f"{name} > {part}", inner, flow, definitions, needed, depth - 1)


def model_entries(name, model, flow, depth=8):
    schema = model.model_json_schema()
    return entries(name, schema, flow, schema.get("$defs", {}), depth=depth)


def _alternatives(schema, definitions):
    if "$ref" in schema:
        yield from _alternatives(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    elif options := schema.get("anyOf") or schema.get("oneOf"):
        for option in options:
            yield from _alternatives(option, definitions)
    else:
        yield schema


def _type(schema):
    return schema.get("type", "any")


def _parts(schema):
    yield from schema.get("properties", {}).items()
    maps = [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]
    for part, inner in [("[]", schema.get("items")), *(("{}", values) for values in maps)]:
        if isinstance(inner, dict):
            yield part, inner
