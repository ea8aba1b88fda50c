"""What a fast path has decided about each option. It is never used with one that it does not know."""

import functools
from collections.abc import Collection, Container, Iterator, Mapping

from s2s.config.options import Options


class Support:
    """For the options of some `groups`.

    The path follows those in `any_value`, or they do not concern it. It takes those in `only` at the listed values;
    an option that holds several values must have them all listed. Any other option must have its earlier value.
    """

    def __init__(
        self, *groups: type[Options], any_value: Collection[str], only: Mapping[str, Container[object]]
    ) -> None:
        self.groups = groups
        self.any_value = any_value
        self.only = only
        self._covers = functools.lru_cache(maxsize=64)(self._decide)

    def covers(self, *configs: Options) -> bool:
        return all(map(self._covers, configs))

    def _decide(self, config: Options) -> bool:
        return not any(self.unsupported(config))

    def unsupported(self, config: Options) -> Iterator[str]:
        """The options whose values the path does not follow."""
        earlier = config.earlier_values()
        for name, value in config.values().items():
            if name in self.only:
                items = value if isinstance(value, list) else [value]
                if not all(item in self.only[name] for item in items):
                    yield name
            elif name not in self.any_value and value != earlier[name]:
                yield name

    def undecided(self) -> list[str]:
        """A test fails while there are any."""
        names = (name for group in self.groups for name in group.declared())
        return [name for name in names if name not in self.any_value and name not in self.only]
