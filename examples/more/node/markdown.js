// curl localhost:8080/fn/markdown -d '# Hello'
import { marked } from "marked";

export function handler(request) {
  return new Response(marked.parse(request.text), { headers: { "Content-Type": "text/html" } });
}
