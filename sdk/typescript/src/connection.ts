// Finds the daemons and a token: in the arguments, the environment, or the file that `wfms dev` writes.

import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { WfmsError } from "./errors.js";

export interface ConnectionOptions {
  /** One daemon or several, as a list or with commas. The default is `WFMS_URL`. */
  url?: string | readonly string[];
  /** The default is `WFMS_TOKEN`, or else the token of `wfms dev`. */
  token?: string;
}

export interface Connection {
  urls: URL[];
  token: string;
}

const DEFAULT_URL = "http://127.0.0.1:7420";

export function findConnection(options: ConnectionOptions, role: "host" | "operator"): Connection {
  const urls = parseUrls(String(options.url ?? process.env.WFMS_URL ?? ""));
  const token = (options.token ?? process.env.WFMS_TOKEN)?.trim();
  if (token) {
    if (!/^[!-~]+$/.test(token)) throw new WfmsError("invalid", "the token has a character that no token has");
    return { urls: urls.length ? urls : parseUrls(DEFAULT_URL), token };
  }
  const dev = readDevFile(role);
  // The development token must not travel to any other daemon.
  if (dev && urls.every((url) => url.href === dev.urls[0]?.href)) return dev;
  const where = urls.length ? ` for ${urls.join(", ")}` : "";
  throw new WfmsError("unauthorized", `there is no token${where}: run \`wfms dev\`, or set WFMS_TOKEN`);
}

function parseUrls(list: string): URL[] {
  const texts = list.split(",").map((text) => text.trim());
  return texts.filter(Boolean).map((text) => {
    if (/^https?:\/\//i.test(text) && URL.canParse(text)) return new URL(text);
    throw new WfmsError("invalid", `"${text}" is not a daemon's URL, such as ${DEFAULT_URL}`);
  });
}

function readDevFile(role: string): Connection | undefined {
  const file = join(process.env.XDG_STATE_HOME || join(homedir(), ".local", "state"), "wfms", "dev.json");
  try {
    const { url, [`${role}_token`]: token } = JSON.parse(readFileSync(file, "utf8"));
    if (typeof token !== "string") throw new Error(`it has no ${role}_token`);
    return { urls: [new URL(url)], token };
  } catch (cause) {
    if ((cause as NodeJS.ErrnoException).code === "ENOENT") return undefined;
    throw new WfmsError("invalid", `${file} cannot be read: run \`wfms dev\` again, or set WFMS_TOKEN`, { cause });
  }
}
