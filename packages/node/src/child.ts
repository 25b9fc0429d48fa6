// `oncelog test-broker` as a child process, and the lines that go to and from it.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { existsSync } from "node:fs";
import type { Socket } from "node:net";
import { join } from "node:path";
import type { Readable } from "node:stream";
// Fake timers replace the global ones.
import { clearTimeout, setTimeout } from "node:timers";

const PROTOCOL = 1;
const FIRST_ANSWER_MS = 30_000;
const SYSTEMS = ["linux", "darwin", "win32"];
const PROCESSORS = ["x64", "arm64"];

/** @internal */
export const BINARY = process.platform === "win32" ? "oncelog.exe" : "oncelog";

/** @internal Where an install from git has the binary. `package.json` gives all systems one name, and Windows needs this one. */
export const OWN_BINARY = join(__dirname, "../bin/oncelog.exe");

/** Every error of this package, but for a `TypeError`. */
export class OncelogError extends Error {
  override name = "OncelogError";

  constructor(
    /**
     * The cause: `timeout`, `invalid`, `never_struck`, `caught` or another of the protocol's kinds,
     * or `missing_binary`, `unusable_binary`, `unsupported_platform` or `closed`.
     */
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

interface Answer {
  tag?: number;
  ok?: unknown;
  error?: { kind: string; message: string };
}

/** @internal */
export class Child {
  readonly #name: string;
  readonly #process: ChildProcessWithoutNullStreams;
  readonly #exited: Promise<void>;
  readonly #pending = new Map<number, (answer: Answer) => void>();
  #nextTag = 0;
  #ended: Answer | undefined;

  constructor() {
    const named = process.env.ONCELOG_BIN;
    const binary = named || bundledBinary();
    this.#name = named ? `${binary} (from ONCELOG_BIN)` : binary;
    this.#process = spawn(binary, ["test-broker"], { windowsHide: true });

    let said = "";
    this.#process.stderr.on("data", (text: Buffer) => (said = (said + String(text)).slice(-2000)));
    this.#process.stdin.on("error", () => undefined); // The end of the process says why.
    onLine(this.#process.stdout, (line) => this.#receive(line));
    this.#process.on("error", (error: NodeJS.ErrnoException) => {
      const code = error.code === "ENOENT" ? "missing_binary" : "unusable_binary";
      this.#end(code, `cannot run ${this.#name}: ${error.message}`);
    });
    this.#exited = new Promise((resolve) => {
      this.#process.on("close", (status, signal) => {
        this.#unusable(`ended with status ${status ?? signal}: ${said.trim()}`);
        resolve();
      });
    });
    for (const pipe of [this.#process.stdin, this.#process.stderr]) (pipe as Socket).unref();
  }

  /** Makes the first request, which another program might never answer. */
  async begin<T>(op: string, fields: object): Promise<T> {
    const timer = setTimeout(() => this.#unusable("does not answer"), FIRST_ANSWER_MS);
    try {
      return await this.call<T>(op, fields);
    } catch (error) {
      await this.close();
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  async call<T>(op: string, fields: object = {}): Promise<T> {
    const tag = this.#nextTag++;
    const line = `${JSON.stringify({ v: PROTOCOL, tag, op, ...fields })}\n`;
    const { ok, error } =
      this.#ended ??
      (await new Promise<Answer>((resolve) => {
        this.#pending.set(tag, resolve);
        this.#holdEventLoop(true);
        this.#process.stdin.write(line);
      }));
    // An error that is made here has the caller in its stack.
    if (error) throw new OncelogError(error.kind, error.message);
    return ok as T;
  }

  async close(): Promise<void> {
    this.#end("closed", "the test broker is closed");
    await this.#exited;
  }

  #receive(line: string): void {
    const answer = parse(line);
    if (!answer) {
      this.#unusable(`is not a test broker: it printed ${JSON.stringify(line.slice(0, 200))}`);
    } else if (answer.error && ["unknown_op", "unsupported_version"].includes(answer.error.kind)) {
      this.#unusable(`does not match this package: ${answer.error.message}`);
    } else {
      this.#settle(answer);
    }
  }

  #settle(answer: Answer): void {
    // A line that could not be parsed has lost its tag, so it may be anyone's.
    for (const tag of answer.tag === undefined ? [...this.#pending.keys()] : [answer.tag]) {
      this.#pending.get(tag)?.(answer);
      this.#pending.delete(tag);
    }
    if (this.#pending.size === 0 && !this.#ended) this.#holdEventLoop(false);
  }

  /** A broker that nobody is waiting for must not keep Node from exiting. */
  #holdEventLoop(hold: boolean): void {
    for (const handle of [this.#process, this.#process.stdout as Socket]) {
      if (hold) handle.ref();
      else handle.unref();
    }
  }

  #unusable(what: string): void {
    const need = `This package needs an oncelog whose test-broker speaks protocol ${PROTOCOL}.`;
    this.#end("unusable_binary", `${this.#name} ${what}\n${need}`);
  }

  #end(kind: string, message: string): void {
    if (this.#ended) return;
    this.#ended = { error: { kind, message } };
    this.#settle(this.#ended);
    this.#holdEventLoop(true);
    (this.#process.stderr as Socket).ref();
    this.#process.stdin.destroy();
    this.#process.kill("SIGKILL");
  }
}

/** Splits at "\n" alone. Node's `readline` may also split at U+2028 and U+2029, which JSON leaves raw. */
function onLine(stream: Readable, receive: (line: string) => void): void {
  let partial = "";
  stream.setEncoding("utf8").on("data", (text: string) => {
    const lines = text.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop() ?? "";
    for (const line of lines) receive(line);
  });
}

function parse(line: string): Answer | undefined {
  try {
    const answer = JSON.parse(line) as Answer;
    return "ok" in answer || answer.error?.kind ? answer : undefined;
  } catch {
    return undefined;
  }
}

function bundledBinary(): string {
  if (existsSync(OWN_BINARY)) return OWN_BINARY;
  const platform = `${process.platform}-${process.arch}`;
  const otherwise = "or set ONCELOG_BIN to an oncelog binary";
  if (!SYSTEMS.includes(process.platform) || !PROCESSORS.includes(process.arch)) {
    throw new OncelogError(
      "unsupported_platform",
      `oncelog has no package for ${platform}: use Linux, macOS or Windows on x64 or arm64, ${otherwise}`,
    );
  }
  try {
    return require.resolve(`oncelog-${platform}/${BINARY}`);
  } catch {
    throw new OncelogError(
      "missing_binary",
      `the package oncelog-${platform} is not installed: install the file that was built beside oncelog's, ${otherwise}`,
    );
  }
}
