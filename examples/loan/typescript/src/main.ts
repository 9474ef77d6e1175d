// Runs the host and the webhook until SIGTERM or SIGINT.

import { createServer } from "node:http";
import { Client } from "wfms";
import { host } from "./loan.js";
import { webhook } from "./webhook.js";

const server = createServer(webhook(new Client())).listen(Number(process.env.PORT ?? 8080), "127.0.0.1");
await host.run();
server.close();
