import math

import pytest

from convert.cards.room import MIB, room_on_card
from convert.options import Options
from convert.planning.plan import make_plan
from readers.blobs.session import Session
from tests.convert.targets import hollow
from writers.formats.safetensors_file import SAFETENSORS


def room(shapes, dtype="BF16", **more):
    with Session() as session:
        return room_on_card(make_plan(hollow.hollow(shapes, dtype=dtype), SAFETENSORS, Options(), session), **more)


def count(shapes):
    return sum(map(math.prod, shapes.values()))


def test_a_clip_takes_more_than_a_picture():
    picture, clip = room(hollow.flux()), room(hollow.wan())
    assert picture.working == pytest.approx(128 * 128 * 2 * 0.01 * 3.1 * MIB)
    assert clip.working == pytest.approx(21 * 104 * 60 * 2 * 0.01 * 1536 / 2222 * MIB)
    assert (clip.task, clip.usual_card) == ("81 frames of 832 x 480", 6)


def test_comfyui_holds_one_component_at_16_bits_and_sdcpp_the_whole_file():
    shapes = hollow.under("model.diffusion_model.", hollow.flux()) | hollow.under("vae.", hollow.vae())
    assert room(shapes, "F32").weights == pytest.approx(2 * count(hollow.flux()), rel=0.001)
    assert room(shapes, "F32", for_sdcpp=True).weights == 4 * count(shapes)


def test_nothing_is_known_of_an_unknown_model():
    assert room({"w": (4, 4)}) is None
