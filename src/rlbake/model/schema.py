"""The JSON Schema of a variant file, derived from the model that validates it."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from rlbake.model.variant import VariantFile


class _ForToml(GenerateJsonSchema):
    """TOML has no null, so an optional key is one that may be left out."""

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        # What a file leaves out is inherited, so an empty default would mislead.
        described = super().default_schema(schema)
        return {key: value for key, value in described.items() if key != "default" or value}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def variant_schema() -> dict[str, Any]:
    schema = VariantFile.model_json_schema(by_alias=True, schema_generator=_ForToml)
    schema["$defs"]["Source"]["oneOf"] = [
        {"required": keys} for keys in (["url", "sha256"], ["git", "commit"], ["path"])
    ]
    return {"$schema": _ForToml.schema_dialect} | schema | {"title": "An rlbake variant"}
