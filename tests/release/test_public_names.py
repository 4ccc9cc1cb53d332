"""The public names are those that are documented, and they stay as they are."""

import functools
import inspect
import pydoc
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import spillcache
from tests.release import surface

NOT_IN_ALL = {"open", "__version__", "DjangoCache"}
DISKCACHES_MODULES = {"spillcache.compat.diskcache.core", "spillcache.compat.diskcache.persistent"}


def test_what_is_exported_is_what_is_documented():
    package = Path(spillcache.__file__).parent
    exporting = {
        ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
        for file in package.rglob("*.py")
        if "\n__all__ = " in file.read_text()
    }
    exported = {name: set(import_module(name).__all__) for name in exporting - DISKCACHES_MODULES}
    assert exported == {
        module: names - NOT_IN_ALL for module, names in surface.documented().items()
    }


def test_no_name_or_signature_has_changed():
    pinned, found = set(surface.PINNED.read_text().splitlines()), set(surface.lines())
    changes = [f"- {it}" for it in pinned - found] + [f"+ {it}" for it in found - pinned]
    advice = "If this only adds names or optional parameters: python -m tests.release.surface"
    assert not changes, "\n".join([*sorted(changes, key=lambda line: line[2:]), advice])


def test_every_class_function_method_and_property_has_a_docstring():
    def lacks_one(name, found):
        if isinstance(found, type):
            return not found.__doc__
        is_code = callable(found) or isinstance(found, property | functools.cached_property)
        return is_code and not name.endswith("__") and not inspect.getdoc(found)

    assert not [name for name, found, _ in surface.public_objects() if lacks_one(name, found)]


def test_help_shows_compiled_methods_like_any_other(open_cache):
    text = pydoc.plain(pydoc.render_doc(spillcache.Cache))
    assert "set(self, key, value, expire=None, tag=None)\n |      Store `value` under" in text
    assert str(inspect.signature(open_cache().get)) == "(key, default=None)"


def test_the_version_is_that_of_the_distribution():
    assert spillcache.__version__ == version("spillcache")
