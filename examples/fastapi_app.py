"""A FastAPI site with sessions. It asks for no password, so it is for trying out only.

pip install '.[fastapi]' uvicorn websockets
uvicorn --app-dir examples fastapi_app:app

With the valkey extra, EXAMPLE_URL can name a server for the sessions.
"""

import os
from html import escape
from pathlib import Path
from urllib.parse import parse_qs

from fastapi import FastAPI, Request, WebSocket
from fastapi.responses import HTMLResponse, RedirectResponse

from spillcache.web.asgi import SessionMiddleware

DIRECTORY = Path(os.environ.get("EXAMPLE_DIRECTORY", "~/.cache/spillcache-examples"))
LOCATION = os.environ.get("EXAMPLE_URL") or DIRECTORY / "fastapi"
PAGE = """<!doctype html><title>FastAPI</title>
<p id="state">{user} has {count}</p>
<form method="post">
  <input name="name" value="Ada" aria-label="Name">
  <button formaction="/login">Log in</button>
  <button formaction="/add">Add to the cart</button>
  <button formaction="/logout">Log out</button>
</form>
<p id="greeting"></p>
<script>new WebSocket("/greeting").onmessage = (e) => (greeting.textContent = e.data)</script>"""

app = FastAPI()
app.add_middleware(SessionMiddleware, location=LOCATION)


@app.get("/")
async def home(request: Request) -> HTMLResponse:
    user, cart = request.session.get("user_id", "Nobody"), request.session.get("cart", [])
    return HTMLResponse(PAGE.format(user=escape(user), count=len(cart)))


@app.post("/login")
async def log_in(request: Request) -> RedirectResponse:
    form = parse_qs((await request.body()).decode())
    request.session["user_id"] = form.get("name", ["Ada"])[0]  # A new user gets a new session id.
    return RedirectResponse("/", 303)


@app.post("/add")
async def add(request: Request) -> RedirectResponse:
    request.session.setdefault("cart", []).append("tea")
    return RedirectResponse("/", 303)


@app.post("/logout")
async def log_out(request: Request) -> RedirectResponse:
    request.session.clear()
    return RedirectResponse("/", 303)


@app.websocket("/greeting")
async def greet(socket: WebSocket) -> None:
    await socket.accept()
    await socket.send_text(f"The websocket greets {socket.session.get('user_id', 'nobody')}")
    await socket.close()
