"""The caller's own classes: which ones a handle knows.

Stored bytes name a class, but the name is only ever looked up among those that `types` leads to.
"""

import enum
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from spillcache.encodings.errors import SettingError, Unreadable, UnsupportedType
from spillcache.encodings.showing import shown
from spillcache.encodings.values import annotations, generics
from spillcache.encodings.values.custom import Custom
from spillcache.encodings.values.forms import (
    CustomForm,
    DataclassForm,
    EnumForm,
    FlagForm,
    Form,
    ModelForm,
    NamedTupleForm,
    class_name,
)
from spillcache.encodings.values.node_types import NodeType

_HEAP_TYPE = 1 << 9  # In __flags__: the class was made at run time, not compiled in.


def _is_built_in(cls: type) -> bool:
    """Compiled modules also make classes at run time, and those have a compiled `__new__`."""
    return not cls.__flags__ & _HEAP_TYPE or isinstance(vars(cls).get("__new__"), type(len))


def form_type(cls: type) -> Callable[[type], Form] | None:
    """The form that suits `cls`, if it is a class that `types` can list."""
    if issubclass(cls, enum.Enum):
        return FlagForm if issubclass(cls, enum.Flag) else EnumForm
    if issubclass(cls, tuple):
        return NamedTupleForm if hasattr(cls, "_fields") else None
    # A built-in base, such as dict or Exception, has state that no attribute shows.
    if any(map(_is_built_in, cls.__mro__[:-1])):
        return None
    if hasattr(cls, "__dataclass_fields__"):
        return DataclassForm
    model = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    if model and model in cls.__mro__[1:] and hasattr(cls, "__pydantic_fields_set__"):
        return ModelForm
    return None


def check_types(listed: Iterable[object]) -> None:
    """Raise SettingError unless `listed` will do as the `types` setting."""
    names: dict[str, type] = {}
    for cls in listed:
        if not isinstance(cls, type) or form_type(cls) is None:
            raise SettingError(
                f"types cannot list {shown(cls)}: it takes dataclasses with no built-in base, "
                "enums, named tuples and pydantic 2 models; for another class that cannot be "
                "stored, use codecs or allow_pickle=True. Types such as Decimal need no listing"
            )
        if names.setdefault(class_name(cls), cls) is not cls:
            raise SettingError(
                f"types lists two classes named {class_name(cls)}: list one, or rename the other"
            )


def with_more_types(listed: tuple[type, ...], more: Iterable[type]) -> tuple[type, ...]:
    """`listed`, and the classes of `more` that it could have. Those replace their namesakes."""
    forms = _reach(list(more))
    added = {form.name: form.cls for form in reversed(list(forms)) if form.cls not in listed}
    return (*(cls for cls in listed if class_name(cls) not in added), *added.values())


class Classes:
    """The classes that are listed in `types` or reached from their annotations, and `codecs`."""

    def __init__(self, listed: Sequence[type], codecs: Sequence[Custom] = ()) -> None:
        self.by_name: dict[str, Form] = {}
        for form in _reach(listed):
            self.by_name.setdefault(form.name, form)
        self.by_class: dict[type, Form] = {form.cls: form for form in self.by_name.values()}
        self._custom_by_name = {custom.name: CustomForm(custom) for custom in codecs}
        self._custom_by_class = {form.cls: form for form in self._custom_by_name.values()}

    def form_for(self, cls: Any) -> Form | None:
        """The form for an instance of `cls`, if that is one of the classes."""
        if form := self._custom_by_class.get(cls) or self.by_class.get(cls) or self._redefined(cls):
            return form
        if generics.origin_of(cls) in self.by_class:
            return _generic_form(cls, generics.describe(cls, self._name_of))
        return None

    def form_named(self, node_type: int, name: Any) -> Form:
        """The form for a node that has `name` after its type. Raises Unreadable."""
        if node_type == NodeType.CUSTOM:
            if name not in self._custom_by_name:
                raise Unreadable(
                    f"the value needs the codec {name!r:.200}, which this handle lacks"
                )
            return self._custom_by_name[name]
        if node_type == NodeType.GENERIC_MODEL:
            cls = generics.resolve(name, lambda it: self._current_form(it).cls)
            return _generic_form(cls, class_name(cls))
        return self._current_form(name)

    @staticmethod
    def refusal(cls: type) -> UnsupportedType:
        """The error for an instance of a class that cannot be stored."""
        name = class_name(cls).removeprefix("builtins.")
        if form_type(cls):
            remedy = f"open the cache with types=[{cls.__name__}]"
        else:
            remedy = (
                "convert it to a built-in type, or to a dataclass, enum, named tuple or pydantic "
                "model listed in types=[...]; give it functions in codecs={...}"
            )
        return UnsupportedType(
            f"a value of type {name} cannot be stored: {remedy}; or, if you trust everyone who can "
            "write to the cache, open it with allow_pickle=True"
        )

    def _name_of(self, cls: type) -> str | None:
        return self.by_class[cls].name if cls in self.by_class else None

    def _redefined(self, cls: type) -> Form | None:
        """Take on a class that its module has defined anew, as a notebook's cell does."""
        known = self.by_name.get(class_name(cls))
        is_newer = known and "<locals>" not in known.name and known.current_class() is not known.cls
        if not (is_newer and form_type(cls)):
            return None
        for form in _reach([cls]):
            self.by_class[form.cls] = form
            self.by_name.setdefault(form.name, form)
        self.by_name[class_name(cls)] = self.by_class[cls]
        return self.by_class[cls]

    def _current_form(self, name: str) -> Form:
        form = self.by_name.get(name)
        if form is None:
            remedy = "list it, or the class that contains it"
            if str(name).startswith("__main__."):
                remedy += ". If it is listed, move it from the script to a module that both import"
            raise Unreadable(
                f"the value holds a {name!s:.200}, which is not in this handle's types; {remedy}"
            )
        current = form.current_class()
        is_replaced = current is not form.cls and isinstance(current, type)
        return (is_replaced and class_name(current) == name and self._redefined(current)) or form


@functools.lru_cache(maxsize=1024)
def _generic_form(cls: Any, description: object) -> Form:
    return ModelForm(cls, description)


def _reach(listed: Sequence[type]) -> Iterator[Form]:
    """Breadth first, so that a listed class wins over a reached one of the same name."""
    local_names = {cls.__name__: cls for cls in listed}
    queue = list(dict.fromkeys(listed))
    seen = set(queue)
    for cls in queue:
        hints: Iterable[tuple[type, object]] = ()
        if make := form_type(cls):
            form = make(cls)
            hints = form.hints()
            yield form
        elif hasattr(cls, "__required_keys__"):  # A TypedDict, from typing or its backport.
            hints = annotations.declared(cls).values()
        for owner, hint in hints:
            for found in annotations.classes_in(hint, owner, local_names):
                if found not in seen:
                    seen.add(found)
                    queue.append(found)
