"""curl 'localhost:8080/fn/hello?name=you'"""


def handler(request):
    return {"hello": request.query.get("name", "world")}
