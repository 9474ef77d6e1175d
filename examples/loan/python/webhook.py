"""Takes the payment provider's events, which may come early, twice, or while a loan is suspended."""

from collections.abc import AsyncIterator

from aiohttp import web
from pydantic import BaseModel, PositiveInt, ValidationError

import wfms


class Event(BaseModel):
    id: str
    loan: str
    amount: PositiveInt


def application(client: wfms.Client) -> web.Application:
    async def payment(request: web.Request) -> web.Response:
        # A real handler checks the provider's signature first.
        try:
            event = Event.model_validate_json(await request.read())
        except ValidationError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        await client.post("loan", f"loan:{event.loan}", {"type": "payment", "amount": event.amount}, id=event.id)
        return web.Response(status=202)

    async def lifetime(_: web.Application) -> AsyncIterator[None]:
        async with client:
            yield

    app = web.Application()
    app.router.add_post("/payments", payment)
    app.cleanup_ctx.append(lifetime)
    return app


if __name__ == "__main__":
    web.run_app(application(wfms.Client()), host="127.0.0.1", port=8080)
