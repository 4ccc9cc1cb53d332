from contextlib import ExitStack

import django
import pytest
from django.conf import settings

if not settings.configured:
    settings.configure(
        SECRET_KEY="only for tests",
        ALLOWED_HOSTS=["testserver"],
        SESSION_ENGINE="spillcache.web.django.sessions",
        INSTALLED_APPS=["django.contrib.sessions"],
    )
    django.setup()


@pytest.fixture
def open_site(tmp_path):
    """Starts a class of tests/web/sites.py, and stops it afterwards."""
    with ExitStack() as stack:

        def open_site(cls, location=tmp_path / "site", **options):
            return stack.enter_context(cls(location, **options))

        yield open_site
