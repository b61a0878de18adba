import asyncio

from orders import PIECES, Order


def blocking(request):
    order = Order(request.body, request.id)
    print("heard", order.deed)
    return order.slowly() if order.deed == "stream" else b"".join(order.slowly())


async def concurrent(request):
    order = Order(request.body, request.id)

    async def slowly():
        for piece in order.pieces():
            await asyncio.sleep(order.seconds / PIECES)
            yield piece

    return slowly() if order.deed == "stream" else b"".join([piece async for piece in slowly()])
