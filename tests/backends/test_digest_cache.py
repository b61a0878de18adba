"""The digests that container backends remember for images' names."""

import asyncio

from hotplate.backends.containers.image_resolution import DigestCache


async def digest_of(name):
    return f"{name}@1"


async def test_a_name_is_forgotten_once_it_is_neither_kept_nor_asked_for():
    digests, names = DigestCache(digest_of, None), ("kept", "asked", "dropped")
    for name in names:
        await digests.get(name, refresh=False)
    digests.keep({"kept"})
    assert [name in digests for name in names] == [True, True, True]
    await digests.get("asked", refresh=False)
    digests.keep({"kept"})
    assert [name in digests for name in names] == [True, True, False]


async def test_a_look_up_that_outlasts_its_name_answers_and_leaves_nothing():
    began, may_end = asyncio.Event(), asyncio.Event()

    async def slowly(name):
        began.set()
        await may_end.wait()
        return await digest_of(name)

    digests = DigestCache(slowly, None)
    asking = asyncio.create_task(digests.get("image", refresh=True))
    await began.wait()
    digests.keep(())
    digests.keep(())
    may_end.set()
    assert (await asking, "image" in digests) == ("image@1", False)


async def test_the_last_digest_holds_while_the_registry_gives_none():
    answers = ["image@1", None, "image@2"]

    async def look_up(_):
        return answers.pop(0)

    digests = DigestCache(look_up, None)
    found = [await digests.get("image", refresh=True) for _ in range(3)]
    assert found == ["image@1", "image@1", "image@2"]
