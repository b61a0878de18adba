# /// script
# dependencies = ["segno"]
# ///
"""Open http://localhost:8080/fn/qr?text=hello"""

import io

import segno


def handler(request):
    image = io.BytesIO()
    segno.make_qr(request.query.get("text", "hello")).save(image, kind="svg", scale=8)
    return image.getvalue(), 200, {"Content-Type": "image/svg+xml"}
