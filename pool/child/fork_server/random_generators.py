"""Reseeds, in each child, the random number generators that the import created without a seed.

Python reseeds only the `random` module's own generator after a fork. Any other would repeat in every child.
"""

import gc
import os
import random
import sys
import weakref
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from pool.child.fork_server.import_hooks import call_after_import


class GeneratorTracker:
    """Create it before the app's import, and call `reseed_after_forks` after it."""

    def __init__(self) -> None:
        self._unseeded: weakref.WeakSet[random.Random] = weakref.WeakSet()
        self._system_entropy: set[int] = set()
        self._is_numpy_global_seeded = False
        self._torch_initial_seed: int | None = None
        self._seed, self._get_system_bits = random.Random.seed, random.SystemRandom.getrandbits
        self._is_importing = True
        self._track_standard_library()
        call_after_import("numpy.random", self._track_numpy)
        call_after_import("torch", self._track_torch)

    def reseed_after_forks(self) -> None:
        self._is_importing = False
        random.SystemRandom.getrandbits = self._get_system_bits  # type: ignore[method-assign]
        reseeders: list[Callable[[], object]] = [partial(self._seed, generator) for generator in self._unseeded]
        if numpy_random := sys.modules.get("numpy.random"):
            reseeders += self._list_numpy_reseeders(numpy_random)
        if self._torch_initial_seed is not None:
            generator = sys.modules["torch"].default_generator
            if generator.initial_seed() == self._torch_initial_seed:
                reseeders.append(generator.seed)
        for reseed in reseeders:
            os.register_at_fork(after_in_child=reseed)

    def _track_standard_library(self) -> None:
        setstate = random.Random.setstate

        def seed_and_record(generator: random.Random, a: Any = None, version: int = 2) -> None:
            if self._is_importing:
                (self._unseeded.add if a is None else self._unseeded.discard)(generator)
            self._seed(generator, a, version)

        def set_state_and_record(generator: random.Random, state: Any) -> None:
            self._unseeded.discard(generator)
            setstate(generator, state)

        def get_bits_and_record(generator: random.SystemRandom, k: int) -> int:
            """NumPy takes the entropy of an unseeded `SeedSequence` from here."""
            bits = self._get_system_bits(generator, k)
            if self._is_importing:
                self._system_entropy.add(bits)
            return bits

        random.Random.seed = seed_and_record  # type: ignore[method-assign, assignment]
        random.Random.setstate = set_state_and_record  # type: ignore[method-assign, assignment]
        random.SystemRandom.getrandbits = get_bits_and_record  # type: ignore[method-assign, assignment]

    def _track_numpy(self, numpy_random: Any) -> None:
        """The global generator does not record whether `seed` or `set_state` was given a value."""

        def add_tracking(function: Callable[..., None]) -> Callable[..., None]:
            @wraps(function, assigned=("__name__", "__doc__"))
            def call_and_record(*args: Any, **kwargs: Any) -> None:
                function(*args, **kwargs)
                self._is_numpy_global_seeded = any(value is not None for value in (*args, *kwargs.values()))

            call_and_record.__module__, call_and_record.__qualname__ = (
                "numpy.random",
                call_and_record.__name__,
            )  # for pickle
            return call_and_record

        if self._is_importing:
            numpy_random.seed, numpy_random.set_state = (
                add_tracking(numpy_random.seed),
                add_tracking(numpy_random.set_state),
            )

    def _track_torch(self, torch: Any) -> None:
        if hasattr(torch, "default_generator"):
            self._torch_initial_seed = torch.default_generator.initial_seed()

    def _list_numpy_reseeders(self, numpy_random: Any) -> list[Callable[[], object]]:
        def is_unseeded(bit_generator: Any) -> bool:
            entropy = getattr(bit_generator._seed_seq, "entropy", None)
            return isinstance(entropy, int) and entropy in self._system_entropy

        objects = gc.get_objects()
        global_state = numpy_random.mtrand._rand
        bit_generators = [item for item in objects if issubclass(type(item), numpy_random.BitGenerator)]
        unseeded = [item for item in bit_generators if item is not global_state._bit_generator and is_unseeded(item)]
        if not self._is_numpy_global_seeded:
            unseeded.append(global_state._bit_generator)
        legacy = [
            item for item in objects if type(item) is numpy_random.RandomState and item._bit_generator in unseeded
        ]
        # `__init__` also replaces the `SeedSequence` that `spawn` uses. A `RandomState` caches one normal sample.
        return [item.__init__ for item in unseeded] + [partial(_discard_cached_sample, item) for item in legacy]


def _discard_cached_sample(random_state: Any) -> None:
    random_state.set_state({**random_state.get_state(legacy=False), "has_gauss": 0})
