// Drives a standalone server with npm's own client, and prints what it saw.
const ow = require("openwhisk")({ apihost: process.argv[2], api_key: process.argv[3] });

async function main() {
  const name = "tools/greet";
  const made = await ow.actions.create({ name, action: "const main = (p) => (console.log('hi'), p)", params: { a: 1 } });
  const again = await ow.actions.create({ name, action: "x" }).catch((error) => error.statusCode);
  const result = await ow.actions.invoke({ name, params: { b: 2 }, blocking: true, result: true });
  const updated = await ow.actions.update({ name, action: "const main = () => ({error: 'no'})" });
  const failed = await ow.actions.invoke({ name, blocking: true }).catch((error) => [error.statusCode, error.error.response]);
  const [, first] = await ow.activations.list({ name });
  const { logs } = await ow.activations.logs(first.activationId);
  const listed = (await ow.actions.list()).some((each) => each.name === "greet");
  await ow.actions.delete(name);
  const gone = await ow.actions.get(name).catch((error) => error.statusCode);
  const triggers = await ow.triggers.create({ name: "t" }).catch((error) => error.message);
  console.log(JSON.stringify({ made: made.version, again, result, updated: updated.version, failed, logs, listed, gone, triggers }));
}

main();
