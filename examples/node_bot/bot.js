// A crawler in Node that checkpoints through drainpool's pipe. See docs/pipe-protocol.md.
const net = require("node:net");
const readline = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");

const LAST_PAGE = Number(process.env.LAST_PAGE ?? Infinity);

const pipe = new net.Socket({ fd: Number(process.env.DRAINPOOL_FD) });
const lines = readline.createInterface({ input: pipe })[Symbol.asyncIterator]();
const sendMessage = (message) => new Promise((resolve) => pipe.write(JSON.stringify(message) + "\n", resolve));

let drainReason = null;
// Some orchestrators signal every process. Finish the step all the same.
for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => (drainReason ??= signal));

// Return the next message that is not a drain. A drain can arrive at any time, and only sets drainReason.
async function readReply() {
  for (;;) {
    const { value, done } = await lines.next();
    if (done) throw new Error("the pipe has closed");
    const message = JSON.parse(value);
    if (message.type === "error") throw new Error(message.message);
    if (message.type !== "drain") return message;
    drainReason = message.reason;
  }
}

async function crawl(page) {
  await sleep(50); // the real work goes here
  return { page };
}

async function main() {
  const { name, state } = await readReply();
  let page = state ?? 0;
  console.log(`${name} starts at page ${page}`);
  while (page < LAST_PAGE && drainReason === null) {
    const entry = await crawl(page);
    page += 1;
    await sendMessage({ type: "checkpoint", state: page, append: [entry] });
    const committed = await readReply();
    drainReason ??= committed.drain;
  }
  if (page >= LAST_PAGE) await sendMessage({ type: "done", result: { pages: page } });
  else console.log(`drained at page ${page}: ${drainReason}`);
  pipe.destroy();
}

main();
