"""Helpers for asyncio that every layer uses: tasks, retries, queues, batching and deadlines."""
