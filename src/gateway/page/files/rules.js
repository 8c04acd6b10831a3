// Protocols, capabilities and grants. The gateway has no way to change them.

import { get, route } from "./api.js";
import { h, lazy, list, page, tag, time } from "./dom.js";

/** @param {Protocol} protocol */
function protocolOf({ id, name, base, enabled, appliesTo }) {
  const selectors = Object.entries(appliesTo).map(([selector, value]) => `${selector} ${value}`);
  const summary = [
    h("strong", "", name),
    " ",
    base && tag("Base"),
    !enabled && tag("Disabled", "warn"),
    h("span", "muted", selectors.length ? `for ${selectors.join(", ")}` : "for every turn"),
  ];
  return h(
    "div",
    "item",
    lazy(summary, async () => h("pre", "", (await get(route`protocols/${id}`)).text)),
  );
}

/** @param {Capability} capability */
function capabilityOf({ id, kind, description, enabled, problem }) {
  const name = h("span", "", h("strong", "", id), " ", tag(kind), !enabled && tag("Disabled", "warn"));
  return h("div", "item", name, h("p", "muted", description), problem && h("p", "warning", problem));
}

/** @param {Grant} grant */
function grantOf({ id, scope, session, expiresAt, evenUntrusted, paused }) {
  const terms = [`Grant ${id}`, session && "in one session", expiresAt ? `until ${time(expiresAt)}` : "with no end"];
  const allows = h(
    "span",
    "",
    `May ${scope} `,
    paused && tag("Paused"),
    evenUntrusted && tag("Even if untrusted", "warn"),
  );
  return h("div", "item", allows, h("span", "muted", terms.filter(Boolean).join(", ")));
}

/** @type {View} */
export async function rules() {
  const [protocols, capabilities, grants] = await Promise.all(["protocols", "capabilities", "grants"].map(get));
  const heading = (/** @type {string} */ title, /** @type {string} */ command) =>
    h("h2", "", title, h("code", "muted", `sim-one ${command}`));
  return page(
    "Rules",
    "What can bind you. Protocols only tighten, and only a grant loosens. All of these are changed on the machine itself.",
    heading("Grants", "grant"),
    list(grants.map(grantOf), "No grants, so everything is asked for."),
    heading("Protocols", "protocol"),
    list(protocols.map(protocolOf), "There is no protocol."),
    heading("Capabilities", "skill, tool, worker, mcp"),
    list(capabilities.map(capabilityOf), "No skill, tool, worker or MCP server has been added."),
  );
}
