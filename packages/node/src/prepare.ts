// npm runs this when it installs from git, where no package with the binary exists. It puts the binary
// into this package: the one that ONCELOG_PREBUILT names, or else one that cargo builds.

import { execFileSync } from "node:child_process";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { OWN_BINARY } from "./child.js";

const clone = join(__dirname, "../../..");
for (const licence of ["LICENSE-APACHE", "LICENSE-MIT"]) cpSync(join(clone, licence), licence);

const prebuilt = process.env.ONCELOG_PREBUILT;
if (prebuilt) {
  cpSync(prebuilt, OWN_BINARY, { dereference: true });
} else {
  // npm runs this twice in one clone, and `--force` lets the second run replace the binary.
  const options = ["--locked", "--force", "--no-track", "--root", "."];
  try {
    execFileSync("cargo", ["install", "--path", join(clone, "crates/oncelog-cli"), ...options], { stdio: "inherit" });
  } catch (cause) {
    throw new Error("building oncelog needs Rust and a C compiler: install them, or set ONCELOG_PREBUILT", { cause });
  }
}
