"""A Flask site with sessions. It asks for no password, so it is for trying out only.

flask --app examples/flask_app.py run
"""

import os
from pathlib import Path

from flask import Flask, redirect, render_template_string, request, session
from werkzeug import Response

from spillcache.web.flask import SpillSessionInterface

DIRECTORY = Path(os.environ.get("EXAMPLE_DIRECTORY", "~/.cache/spillcache-examples"))
PAGE = """<!doctype html><title>Flask</title>
<p id="state">{{ session.get("user_id", "Nobody") }} has {{ session.get("cart", [])|length }}</p>
<form method="post">
  <input name="name" value="Ada" aria-label="Name">
  <button formaction="/login">Log in</button>
  <button formaction="/add">Add to the cart</button>
  <button formaction="/logout">Log out</button>
</form>"""

app = Flask(__name__)
app.session_interface = SpillSessionInterface(DIRECTORY / "flask")


@app.get("/")
def home() -> str:
    return render_template_string(PAGE)


@app.post("/login")
def log_in() -> Response:
    session["user_id"] = request.form["name"]  # A new user gets a new session id.
    return redirect("/", 303)


@app.post("/add")
def add() -> Response:
    session.setdefault("cart", []).append("tea")
    return redirect("/", 303)


@app.post("/logout")
def log_out() -> Response:
    session.clear()
    return redirect("/", 303)
