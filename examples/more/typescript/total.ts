// curl -d '[{"price": 3, "count": 2}]' localhost:8080/fn/total

interface Item {
  price: number;
  count: number;
}

export function handler(request: { json(): Item[] }): { total: number } {
  return { total: request.json().reduce((sum, item) => sum + item.price * item.count, 0) };
}
