from medswarm.config.params import Params
from medswarm.config.transforms import STEPS


def test_every_key_has_description():
    schema = Params.model_json_schema()
    sections = [schema, *schema["$defs"].values(), *(step.model_json_schema() for step in STEPS.values())]
    fields = {
        f"{section['title']}.{key}": field
        for section in sections
        for key, field in section.get("properties", {}).items()
    }
    assert {"Params.seed", "SmpSpace.lr", "Clahe.clip"} <= fields.keys()
    assert [key for key, field in fields.items() if not field.get("description")] == []
