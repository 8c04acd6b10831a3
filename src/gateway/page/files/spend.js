// What the person's model calls have used, against the budgets.

import { get } from "./api.js";
import { count, dollars, fill, h, list, page, sentence, svg } from "./dom.js";

const DAYS = 30;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const dayName = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

/** @param {string} unit @param {number} amount */
const show = (unit, amount) => (unit === "money" ? dollars(amount) : `${compact.format(amount)} tokens`);

/** As a budget counts it: a cached token is a tenth. @param {string} unit @param {Usage} usage */
const measure = (unit, { cost, inputTokens, cachedTokens, outputTokens }) =>
  unit === "money" ? cost : inputTokens - 0.9 * cachedTokens + outputTokens;

/** @param {Spending} spending @param {string} unit */
function chart({ today, days, budgets }, unit) {
  const dates = Array.from({ length: DAYS }, (_, place) => new Date(Date.parse(today) - (DAYS - 1 - place) * 864e5));
  const amounts = dates.map((date) =>
    days.filter(({ day }) => date.toISOString().startsWith(day)).reduce((sum, row) => sum + measure(unit, row), 0),
  );
  const daily = budgets.filter(({ key }) => key.endsWith(`${unit}_per_day`) && !key.includes(".schedule"));
  const [cap, most] = [Math.min(...daily.map(({ cap }) => cap)), Math.max(...amounts)];
  // A cap that is far above all use would flatten the bars.
  const isCapShown = cap <= most * 10;
  const top = 1.15 * Math.max(most, isCapShown ? cap : 0) || 1;
  const percent = (/** @type {number} */ share) => `${100 * share}%`;
  const bars = dates.map((date, place) => {
    const amount = amounts[place] ?? 0;
    const share = amount ? Math.max(amount / top, 0.01) : 0;
    const box = {
      x: percent((place + 0.15) / DAYS),
      width: percent(0.7 / DAYS),
      y: percent(1 - share),
      height: percent(share),
    };
    const title = svg("title", {}, `${dayName.format(date)}: ${show(unit, amount)}`);
    return svg("rect", { ...box, rx: 2, class: amount >= cap * 0.8 ? "near" : "" }, title);
  });
  const level = (/** @type {number} */ amount, /** @type {string} */ name, /** @type {string} */ kind) => {
    const [y, side] = [
      percent(1 - amount / top),
      kind === "cap" ? { x: "100%", "text-anchor": "end" } : { x: 0, "text-anchor": "start" },
    ];
    const label = svg("text", { ...side, y, dy: -6 }, `${name} ${show(unit, amount)}`);
    return svg("g", { class: kind }, svg("line", { x1: 0, x2: "100%", y1: y, y2: y }), label);
  };
  const total = show(
    unit,
    amounts.reduce((sum, amount) => sum + amount),
  );
  const levels = [most > 0 && level(most, "Highest day", "most"), isCapShown && level(cap, "Daily budget", "cap")];
  const beyond = !isCapShown && cap < Infinity && ` The daily budget, ${show(unit, cap)}, is off the chart.`;
  return [
    h("p", "", h("strong", "figure", total), h("span", "muted", ` in ${DAYS} days.`, beyond)),
    svg("svg", { class: "chart", role: "img", "aria-label": `By day, ${total} in all` }, ...bars, ...levels),
    h(
      "div",
      "axis muted",
      [0, DAYS / 2, DAYS - 1].map((place) => h("span", "", dayName.format(dates[place]))),
    ),
  ];
}

/** @param {Budget} budget */
function meter({ name, unit, cap, spent }) {
  const bar = h("progress", { max: cap, value: spent, ariaLabel: name, className: spent >= cap * 0.8 ? "near" : "" });
  return h(
    "div",
    "item",
    h("span", "", `${sentence(name)}, in ${unit === "money" ? "dollars" : unit}`),
    h("span", "muted", `${show(unit, spent)} of ${show(unit, cap)}`),
    bar,
  );
}

/** @param {UsageRecord[]} days */
function byCard(days) {
  const rows = [...new Set(days.map(({ card }) => card))].map((card) => {
    const sum = (/** @type {"calls" | keyof Usage} */ field) =>
      days.reduce((sum, row) => sum + (row.card === card ? row[field] : 0), 0);
    const tokens = `${compact.format(sum("inputTokens"))} in, ${compact.format(sum("outputTokens"))} out`;
    const cost = sum("cost") ? dollars(sum("cost")) : "no price";
    return h(
      "div",
      "item",
      h("strong", "", card),
      h("span", "muted", `${count(sum("calls"), "call")} · ${tokens} · ${cost}`),
    );
  });
  return list(rows, "No model was called in that time.");
}

/** @type {View} */
export async function spend() {
  /** @type {Spending} */
  const spending = await get(`usage?days=${DAYS}`);
  const unit = h(
    "select",
    { ariaLabel: "Unit" },
    h("option", { value: "money" }, "Dollars"),
    h("option", { value: "tokens" }, "Tokens"),
  );
  const figure = h("div");
  unit.value = spending.days.some(({ cost }) => cost > 0) ? "money" : "tokens";
  unit.onchange = () => fill(figure, chart(spending, unit.value));
  fill(figure, chart(spending, unit.value));
  return page(
    "Spend",
    "Your own use. A budget is checked before each model call, and one for everyone also counts what others use.",
    h("div", "panel", unit, figure),
    h("h2", "", "Budgets"),
    list(spending.budgets.map(meter), "No budget is set."),
    h("h2", "", "Model cards"),
    byCard(spending.days),
  );
}
