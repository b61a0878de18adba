// Called once while a sandbox waits in the pool, so that the path of a first call has been run.
export const handler = (request) => ({ query: request.query.get("a"), path: request.path });
