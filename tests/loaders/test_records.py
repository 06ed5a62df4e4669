"""Our anatomies, translations and verdicts, held to what the loaders made of the same names and shapes."""

import re
from collections import defaultdict

import pytest

from convert.models.anatomy import Census
from convert.models.families import FAMILIES
from convert.models.inventory import components_of
from convert.models.recognise import recognise
from tests.convert.targets import hollow as models
from tests.convert.targets.hollow import names_and_shapes, shapes_of
from tests.loaders import cases
from tests.loaders.cases import CASES
from tests.loaders.records import LOADS, digest, outcomes

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
# These show the optional pieces that the recorded modules lack, and the families that have none.
TRANSLATED = ("SD3.5", "Wan from images", "HunyuanVideo", "Z-Image", "Lumina 2")
# The others have thousands of tensors, or take diffusers long to build.
HEAVY = r"SD ?[123X]|KOALA|SSD|Vega|UNet|^joined (?!Qwen)|T5"
HEAVY += r"|LoRA, (kohya's for (Flux|Wan|Krea|Kand)|diffusers')|more inputs|^diffusers' (Wan|Cosmos|Lumina|LTX-2.3)"
CHECKED = [pytest.param(name, marks=[pytest.mark.slow] * bool(re.search(HEAVY, name))) for name in CASES]


def promised(entry):
    """The outcome that a `yes` promises: with "Load Checkpoint", also the parts that it does not ask for."""
    needs = entry.reason.partition("it needs")[2]
    parts = {"vae": "VAE" not in needs, "encoders": "CLIP" not in needs}
    return {LOADS, *(part for part in parts if parts[part] and "Load Checkpoint" in entry.reason)}


def faults(name):
    reports = CASES[name].reports()
    said = {(target, each.program): each for target, report in reports.items() for each in report.loads_in}
    for target, programs in CASES[name].trials.items():
        for program in programs:
            (given, outcome), entry = outcomes()[name, target, program], said[target, program]
            where = f"--target {target}: {program} {outcome}; we say {entry.verdict}, {entry.reason}"
            if given != digest(names_and_shapes(reports[target])):
                yield f"--target {target} gives another file than {program} was asked about; `make records` asks again"
            elif entry.verdict == "yes" and not promised(entry) <= set(outcome.split(" + ")):
                yield f"a false yes, {where}"
            elif CASES[name].is_incomplete or (target == "none" and CASES[name].config and not CASES[name].connectors):
                # It loads, and runs without a module, or without what only the configuration says.
                assert entry.verdict == "no"
            elif entry.verdict != "yes" and outcome.startswith(LOADS) and (entry.verdict == "no" or target != "none"):
                yield f"a false {entry.verdict}, {where}"
            elif target != "none" and said["none", program].verdict == "yes" and entry.verdict != "yes":
                yield f"the target breaks it, {where}"
            advised = re.search(r"--target (sd\.cpp|comfyui)", entry.reason)
            if advised and (target != "none" or said.get((program, program)) == entry):
                yield f"idle advice, {where}"


@pytest.mark.parametrize("name", CHECKED)
def test_a_verdict_is_what_the_loader_did(name):
    assert not list(faults(name))


class Offered(Census):
    """It notes the optional names that an anatomy asks about, which no file has if they are misspelt."""

    def __init__(self, shapes, offered):
        super().__init__(shapes)
        self.offered = offered

    def all_or_none(self, *names):
        self.offered.update(names)
        return super().all_or_none(*names)


def others():
    """The components that the loaders have no one module for, as their own libraries build them."""
    yield from (getattr(models, name)() for name in ("sd1", "sdxl", "controlnet", "vae", "wan_vae", "clip", "umt5"))
    yield from (getattr(models, name)() for name in ("qwen3", "qwen25_vl", "gemma2", "gemma3", "mistral"))
    yield cases.clip(1280, 1)
    yield shapes_of("transformers", "T5EncoderModel", num_layers=1)
    yield shapes_of("transformers", "CLIPVisionModelWithProjection", num_hidden_layers=1)
    sequence = {"conv_first": "0", "conv_body": "1.sub.2", "conv_up1": "3", "conv_up2": "6", "conv_hr": "8"}
    sequence |= {"conv_last": "10", "body": "1.sub"}
    first_release = {
        re.sub(r"^\w+", lambda m: f"model.{sequence[m[0]]}", n): x for n, x in CASES["ESRGAN"].shapes().items()
    }
    yield {name.replace("rdb", "RDB"): shape for name, shape in first_release.items()}


def test_every_anatomy_has_the_names_of_a_whole_model_and_no_others():
    loaded = (case.shapes() for case in (*cases.WHOLE.values(), *map(cases.IN_DIFFUSERS.get, TRANSLATED)))
    offered, present = defaultdict(set), defaultdict(set)
    for shapes in (*loaded, *others()):
        (component,) = components_of(recognise(shapes), shapes)
        anatomy = component.family.anatomy
        expected = set(anatomy.expected(Offered(component.census.shapes, offered[anatomy.expected])))
        assert not expected - component.census.shapes.keys(), component.family.name
        unasked = component.census.shapes.keys() - expected - {"encoder.embed_tokens.weight"}  # T5's is tied
        assert not [name for name in unasked if name.partition(".")[0] not in anatomy.extras]
        present[anatomy.expected] |= expected
    assert not [family.name for family in FAMILIES if family.anatomy and family.anatomy.expected not in present]
    seen = {re.sub(r"\d+", "#", name) for names in present.values() for name in names}
    assert not {re.sub(r"\d+", "#", name) for names in offered.values() for name in names} - seen
