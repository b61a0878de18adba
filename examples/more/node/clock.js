// curl -N localhost:8080/fn/clock
import { setInterval } from "node:timers/promises";

export async function* handler(request) {
  for await (const _ of setInterval(1000, null, { signal: request.signal })) {
    yield { time: new Date() };
  }
}
