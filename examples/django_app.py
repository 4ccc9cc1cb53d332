"""A Django site with sessions and a cache. It asks for no password, so it is for trying out only.

python examples/django_app.py runserver
"""

import os
from pathlib import Path

from django.conf import settings
from django.core.cache import cache
from django.core.management import execute_from_command_line
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import path
from django.utils.html import format_html
from django.views.decorators.http import require_POST

DIRECTORY = Path(os.environ.get("EXAMPLE_DIRECTORY", "~/.cache/spillcache-examples"))
PAGE = """<!doctype html><title>Django</title>
<p id="state">{user} has {count}</p>
<form method="post">
  <input name="name" value="Ada" aria-label="Name">
  <button formaction="/login">Log in</button>
  <button formaction="/add">Add to the cart</button>
  <button formaction="/logout">Log out</button>
</form>
<p>This page has been shown {views} times.</p>"""

settings.configure(
    SECRET_KEY="only for this example",
    ALLOWED_HOSTS=["localhost", "127.0.0.1"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["spillcache.web.django"],
    MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
    SESSION_ENGINE="spillcache.web.django.sessions",
    SESSION_SPILLCACHE_LOCATION=DIRECTORY / "django-sessions",
    CACHES={
        "default": {
            "BACKEND": "spillcache.web.django.SpillCache",
            "LOCATION": DIRECTORY / "django-cache",
        }
    },
)


def home(request: HttpRequest) -> HttpResponse:
    cache.add("views", 0, timeout=None)
    user, cart = request.session.get("name", "Nobody"), request.session.get("cart", [])
    return HttpResponse(format_html(PAGE, user=user, count=len(cart), views=cache.incr("views")))


@require_POST
def log_in(request: HttpRequest) -> HttpResponse:
    request.session.cycle_key()  # As django.contrib.auth.login does.
    request.session["name"] = request.POST["name"]
    return HttpResponseRedirect("/", status=303)


@require_POST
def add(request: HttpRequest) -> HttpResponse:
    request.session.setdefault("cart", []).append("tea")
    return HttpResponseRedirect("/", status=303)


@require_POST
def log_out(request: HttpRequest) -> HttpResponse:
    request.session.flush()
    return HttpResponseRedirect("/", status=303)


urlpatterns = [path("", home), path("login", log_in), path("add", add), path("logout", log_out)]
app = get_wsgi_application()

if __name__ == "__main__":
    execute_from_command_line()
