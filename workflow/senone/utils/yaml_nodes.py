"""Parse YAML into nodes, which keep each value's text and line number."""

from pathlib import Path

import yaml

from senone.utils.errors import InputError

MAX_ALIASED_VALUES = 100_000


def compose_yaml(text: str, path: Path) -> yaml.Node | None:
    """Return the root node. Refuse bad syntax, repeated keys, and recursive or huge aliases."""
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        if root is not None:
            _NodeChecker(path).count_values(root)
    except yaml.YAMLError as error:
        raise InputError(describe_yaml_error(error, path)) from None
    except RecursionError:
        raise InputError(
            f"{path}: its sections are nested too deeply. Check the brackets."
        ) from None
    return root


def describe_yaml_error(error: yaml.YAMLError, path: Path) -> str:
    if not isinstance(error, yaml.MarkedYAMLError):
        return f"{path}: invalid YAML ({str(error).splitlines()[0]}). Remove that character."
    cause = error.problem
    if error.context and error.context_mark:
        cause += f", {error.context} that starts on line {error.context_mark.line + 1}"
    return (
        f"{path}:{error.problem_mark.line + 1}: invalid YAML ({cause}). Check that brackets and "
        "quotes are closed, that indentation has only spaces, and that a value with `: ` in it "
        "is quoted."
    )


class _NodeChecker:
    """Visit each node once, however many aliases refer to it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._value_counts: dict[int, int | None] = {}  # By node id. None during its visit.
        self._aliased_count = 0

    def count_values(self, node: yaml.Node) -> int:
        """Return the number of values in `node` once its aliases are expanded."""
        if id(node) in self._value_counts:
            return self._count_aliased_values(node)
        self._value_counts[id(node)] = None
        children = []
        if isinstance(node, yaml.MappingNode):
            self._check_unique_keys(node)
            children = [child for pair in node.value for child in pair]
        elif isinstance(node, yaml.SequenceNode):
            children = node.value
        value_count = 1 + sum(self.count_values(child) for child in children)
        self._value_counts[id(node)] = value_count
        return value_count

    def _count_aliased_values(self, node: yaml.Node) -> int:
        value_count = self._value_counts[id(node)]
        if value_count is None:
            raise InputError(
                f"{self._locate_node(node)}: this section contains an alias of itself. Remove "
                "that alias."
            )
        self._aliased_count += value_count
        if self._aliased_count > MAX_ALIASED_VALUES:
            raise InputError(
                f"{self._locate_node(node)}: aliases of this and other sections expand to over "
                f"{MAX_ALIASED_VALUES:,} values, which is the limit. Use fewer nested aliases."
            )
        return value_count

    def _check_unique_keys(self, node: yaml.MappingNode) -> None:
        line_numbers: dict[str, int] = {}
        for key_node, _ in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise InputError(
                    f"{self._locate_node(key_node)}: expected a name before the colon, got a list "
                    "or a section. Put text that starts with a bracket in quotes."
                )
            key = key_node.value
            if key in line_numbers and key != "<<":
                raise InputError(
                    f"{self._locate_node(key_node)}: {key!r} is also on line {line_numbers[key]}. "
                    "Remove or rename one."
                )
            line_numbers[key] = key_node.start_mark.line + 1

    def _locate_node(self, node: yaml.Node) -> str:
        return f"{self._path}:{node.start_mark.line + 1}"
