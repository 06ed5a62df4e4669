"""--fit: the encodings that give the least sum of sensitivity times error, in a file of at most a given size."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from convert.option_values import Budget
from convert.precision.choice import Chosen, choose_encodings
from convert.precision.chooser import Chooser
from convert.precision.fit import knapsack
from convert.precision.fit.knapsack import Step
from convert.precision.fit.offers import Offers, offers_for, stored_bytes
from convert.precision.fit.sample import measured_errors
from convert.precision.fit.sensitivity import measured_factors, sensitivities
from convert.precision.planned import Planned
from convert.reasons import Reason
from convert.remarks import Note, Remark
from convert.weights import Weight
from readers.errors import TensorError
from readers.text import size_text
from writers.encodings.encode import KERNEL_VALUES
from writers.encodings.encoding import Encoding
from writers.kernels.ahead import compiled_ahead
from writers.kernels.cache import Recipe

FULL = 0.99  # of the size that was asked for


class _Ladder(NamedTuple):
    """One weight's ways that are worth their bytes, smallest first."""

    ways: list[Planned]
    steps: list[Step]
    is_free: bool


def _ladder(offers: Offers, sensitivity: float, errors: list[float] | None, budget: Budget) -> _Ladder:
    """There are no `errors` where there is only one way."""
    if errors is None or not any(map(math.isfinite, errors)):  # if none will do, the writing says why
        way = offers.ways[-1]
        reason = Reason(f"--fit {budget.text}: its source allows no more") if offers.is_free else way.reason
        return _Ladder([way._replace(reason=reason)], [Step(stored_bytes(way), 0.0)], offers.is_free)
    ways, steps = [], []
    for way, error in zip(offers.ways, errors, strict=True):
        if math.isfinite(error):
            reason = Reason(f"--fit {budget.text}: sensitivity {sensitivity:.3g}, relative RMSE {math.sqrt(error):.2g}")
            ways.append(way._replace(reason=reason) if offers.is_free else way)
            steps.append(Step(stored_bytes(way), sensitivity * error))
    kept = knapsack.worthwhile(steps)
    return _Ladder([ways[at] for at in kept], [steps[at] for at in kept], offers.is_free)


@dataclass(frozen=True)
class Fitter:
    """The search for one model. `guided` gives a choice its guides, and `file_bytes` is the size of its output.

    `measured` keeps the errors for the searches at other sizes.
    """

    chooser: Chooser
    guided: Callable[[Chosen], Chosen]
    file_bytes: Callable[[Chosen], int]
    measured: dict[Hashable, list[list[float]]]

    def chosen(self, budget: Budget) -> Chosen:
        offers = offers_for(self.chooser)
        if budget.least_bits:
            best = self._at_their_best(offers)
            unguided = [weight for weight in offers if not best[weight].is_surely_guided]
            offers |= {weight: offers[weight].of_at_least(budget.least_bits) for weight in unguided}
        errors = self._errors(offers)
        matrices = [weight for weight in offers if len(weight.shape) > 1]
        sensitivity = sensitivities(matrices, self.chooser.draft.model, measured_factors(self.chooser.draft))
        ladders = [_ladder(each, sensitivity.get(w, 0), errors.get(w), budget) for w, each in offers.items()]
        picks = self._by_bits(ladders, budget) if budget.is_per_weight else self._by_bytes(ladders, budget)
        chosen = self._with(ladders, picks)
        return chosen._replace(remarks=(*chosen.remarks, *_about(ladders, picks, budget)))

    def _errors(self, offers: Mapping[Weight, Offers]) -> dict[Weight, list[float]]:
        encodings = {
            weight: tuple(None if way.is_exact else way.encoding for way in each.ways)
            for weight, each in offers.items()
            if len(each.ways) > 1
        }
        best = self._at_their_best(offers)
        key = tuple((weight.name, each, best[weight].curve) for weight, each in encodings.items())
        if key not in self.measured:
            with compiled_ahead(_recipes(encodings), self.chooser.options.threads):
                found = measured_errors(encodings, best)
            self.measured[key] = [found[weight] for weight in encodings]
        return dict(zip(encodings, self.measured[key], strict=True))

    def _at_their_best(self, offers: Mapping[Weight, Offers]) -> dict[Weight, Planned]:
        """With all the guidance that any of their ways would get."""
        takers = tuple(max(each.ways, key=lambda way: way.takes_importance) for each in offers.values())
        return {each.weight: each for each in self.guided(Chosen(takers, ())).planned}

    def _with(self, ladders: list[_Ladder], picks: list[int]) -> Chosen:
        given = {ladder.ways[0].weight: ladder.ways[pick] for ladder, pick in zip(ladders, picks, strict=True)}
        return self.guided(choose_encodings(self.chooser, given))

    def _by_bits(self, ladders: list[_Ladder], budget: Budget) -> list[int]:
        """The other weights are outside the budget, and get their best."""
        count = _free_values(ladders)
        if not count:
            raise TensorError(f"--fit {budget.text}: none of its weights may be quantized; give a size, or --type f16")
        steps = [ladder.steps for ladder in ladders if ladder.is_free]
        room, least = math.floor(budget.amount * count / 8), sum(each[0].nbytes for each in steps)
        if least > room:
            bits = -(-800 * least // count) / 100
            raise TensorError(f"it does not fit in {budget.text}; the least that can be had is --fit {bits:g}bpw")
        picks = iter(knapsack.best_picks(steps, room, math.ceil(FULL * room)))
        return [next(picks) if ladder.is_free else len(ladder.steps) - 1 for ladder in ladders]

    def _by_bytes(self, ladders: list[_Ladder], budget: Budget) -> list[int]:
        size, steps = math.floor(budget.amount), [ladder.steps for ladder in ladders]
        slack = size - math.ceil(FULL * size)

        def picked(room: int) -> tuple[list[int], int]:
            picks = knapsack.best_picks(steps, room, room - slack)
            return picks, self.file_bytes(self._with(ladders, picks))

        picks, nbytes = picked(0)
        if nbytes > size and budget.least_bits:
            return picks
        if nbytes > size:
            raise TensorError(
                f"it does not fit in {budget.text}; the least that can be had is {nbytes} bytes ({size_text(nbytes)}), "
                "so ask for that, or leave some out with --only or --exclude"
            )
        # Headers and padding depend a little on the choice, so each round allows for those of the last.
        for _ in range(2):
            room = knapsack.total(steps, picks).nbytes + size - nbytes
            picks, nbytes = picked(room)
            while nbytes > size:
                picks, nbytes = picked(knapsack.total(steps, picks).nbytes + size - nbytes)
            if nbytes >= size - slack or _is_best(ladders, picks):
                break
        return picks


def _recipes(encodings: Mapping[Weight, tuple[Encoding | None, ...]]) -> Iterator[Recipe]:
    is_large = sum(weight.values.count for weight in encodings) >= KERNEL_VALUES
    for encoding in dict.fromkeys(each for ways in encodings.values() for each in ways if is_large):
        if encoding and encoding.encoder and not encoding.encoder.twin:
            yield encoding.encoder.recipe(encoding.name, encoding.dtype, weighted=False)


def _free_values(ladders: list[_Ladder]) -> int:
    return sum(ladder.ways[0].weight.values.count for ladder in ladders if ladder.is_free)


def _is_best(ladders: list[_Ladder], picks: list[int]) -> bool:
    return all(pick == len(ladder.steps) - 1 for ladder, pick in zip(ladders, picks, strict=True))


def _about(ladders: list[_Ladder], picks: list[int], budget: Budget) -> Iterator[Remark]:
    if _is_best(ladders, picks):
        yield Note(f"--fit {budget.text}: every weight has its best type, which is 16 bits at most, or its source's")
    elif count := _free_values(ladders):
        nbytes = sum(ladder.steps[pick].nbytes for ladder, pick in zip(ladders, picks, strict=True) if ladder.is_free)
        yield Note(f"--fit {budget.text}: the weights that may be quantized have {8 * nbytes / count:.2f} bits each")
