// The embedded columns. A request is its row, a selection is a list of rows, and NaN stands for unknown.

export const data = JSON.parse(document.getElementById("data").textContent);

function unpack(packed) {
  const values = new Float64Array(data.count);
  if (!Array.isArray(packed)) return values.fill(packed ?? Number.NaN);
  for (let row = 0; row < values.length; row++) values[row] = packed[row] ?? Number.NaN;
  return values;
}

export const column = Object.fromEntries(
  Object.entries(data.columns).map(([name, each]) => [name, unpack(each)]),
);
export const dimensions = Object.fromEntries(
  Object.entries(data.dimensions).map(([name, each]) => [name, { ...each, codes: unpack(each.codes) }]),
);
export const everyRow = Array.from({ length: data.count }, (_, row) => row);
export const isKnown = (value) => !Number.isNaN(value);
export const keyOf = (name, row) => dimensions[name].keys[dimensions[name].codes[row]];
export const labelOf = (name, row) => dimensions[name].labels[dimensions[name].codes[row]];
export const sourceOf = (row) => `${keyOf("file", row)}:${column.line[row]}`;

/** The sum of the known values. It is unknown, and not zero, where none is known. */
export function sum(rows, values) {
  let total = 0;
  let isAnyKnown = false;
  for (let at = 0; at < rows.length; at++) {
    const value = values[rows[at]];
    if (Number.isNaN(value)) continue;
    total += value;
    isAnyKnown = true;
  }
  return isAnyKnown ? total : Number.NaN;
}

export const whereKnown = (rows, values) => rows.filter((row) => isKnown(values[row]));
export const isAny = (rows, flags) => rows.some((row) => flags[row] === 1);
export const hitRate = (rows) =>
  Number((sum(rows, column.read) / sum(rows, column.counted_input)).toFixed(4));

export function groupRows(rows, keyOfRow) {
  const groups = new Map();
  for (const row of rows) {
    const key = keyOfRow(row);
    const group = groups.get(key);
    if (group) group.push(row);
    else groups.set(key, [row]);
  }
  return groups;
}

// Where no request has a price, tokens take the place of dollars.
export const isPriced = isKnown(sum(everyRow, column.cost));
export const costs = isPriced ? column.cost : column.input;
export const losses = isPriced ? column.lost_usd : column.lost;

/** Orders requests by what their miss lost, then by whether they missed at all, then by cost. */
export const byLoss = (one, other) =>
  (losses[other] || 0) - (losses[one] || 0) ||
  (column.lost[other] || 0) - (column.lost[one] || 0) ||
  column.is_miss[other] - column.is_miss[one] ||
  (costs[other] || 0) - (costs[one] || 0);

export const worstOf = (rows) => rows.reduce((worst, row) => (byLoss(row, worst) < 0 ? row : worst));
