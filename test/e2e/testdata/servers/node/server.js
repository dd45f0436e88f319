// A Node app that knows nothing of gateways.
const crypto = require("node:crypto");
const fs = require("node:fs");
const http = require("node:http");
const { setTimeout: sleep } = require("node:timers/promises");

const note = (name) => `${process.env.NOTES}/${name}`;

const server = http.createServer(async (request, response) => {
  switch (request.url) {
    case "/upload": {
      const digest = crypto.createHash("sha256");
      for await (const piece of request) digest.update(piece);
      return response.end(digest.digest("hex"));
    }
    case "/items":
      return response.writeHead(301, { Location: "/items/" }).end();
    case "/items/":
      return response.end(`items of ${process.env.RELEASE}`);
    case "/login":
      response.setHeader("Set-Cookie", ["site=1; Path=/", "user=ada; Path=/account"]);
      return response.writeHead(302, { Location: "/account" }).end();
    case "/account":
      return response.end(request.headers.cookie);
    case "/slow":
      fs.writeFileSync(note("waiting"), "");
      while (!fs.existsSync(note("go"))) await sleep(20);
      return response.end(String(process.pid));
    default:
      return response.writeHead(404).end();
  }
});
server.listen(process.env.PORT, "127.0.0.1");

process.on("SIGTERM", async () => {
  await sleep(300);
  fs.writeFileSync(note("stopped"), "");
  process.exit();
});
