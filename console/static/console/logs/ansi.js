// Terminal text: colours are kept, and every other control is dropped.

const CONTROLS = new RegExp(
  [
    /(?:\x1b\[|\x9b)([0-?]*)[ -/]*([@-~]|$)/, // CSI, of which only SGR (m) is used
    /(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x9c]*(?:\x07|\x1b\\|\x9c)?/, // strings, such as a title
    /\x1b[ -/]*[0-~]?/, // any other escape
    /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/, // single controls, and text-direction overrides
  ].map((part) => part.source).join("|"),
  "g",
);
const SET = { 1: "bold", 2: "dim", 3: "italic", 4: "underline", 9: "strike" };
const UNSET = { 22: ["bold", "dim"], 23: ["italic"], 24: ["underline"], 29: ["strike"], 39: ["color"], 49: ["background"] };

/** Of the eight basic colours, which the theme keeps readable, the nearest in hue. */
function nearest(channels) {
  const [low, high] = [Math.min(...channels), Math.max(...channels)];
  if (high - low < 32) return high < 160 ? 0 : 7;
  return channels.reduce((bits, level, i) => bits | ((level > (low + high) / 2) << i), 0);
}

/** Takes the arguments of SGR 38 or 48 off the front of `codes`. */
function extended(codes) {
  if (codes.shift() === 2) return nearest(codes.splice(0, 3));
  const index = codes.shift() ?? 7;
  if (index < 16) return index % 8;
  if (index >= 232) return index < 247 ? 0 : 7;
  return nearest([36, 6, 1].map((place) => (Math.floor((index - 16) / place) % 6) * 51));
}

function restyle(before, parameters) {
  let style = { ...before };
  const codes = parameters.replaceAll("::", ":").replace(/(^|;)4:0/, "$124").replace(/(^|;)4:\d/, "$14").split(/[;:]/).map(Number);
  while (codes.length) {
    const code = codes.shift();
    if (code === 0) style = {};
    else if (SET[code]) style[SET[code]] = `ansi-${SET[code]}`;
    else if (UNSET[code]) for (const name of UNSET[code]) delete style[name];
    else if (code === 38) style.color = `ansi-${extended(codes)}`;
    else if (code === 48) style.background = `ansi-on-${extended(codes)}`;
    else if (/^[39][0-7]$/.test(code)) style.color = `ansi-${code % 10}`;
    else if (/^(4|10)[0-7]$/.test(code)) style.background = `ansi-on-${code % 10}`;
  }
  return style;
}

/** Runs of text, each with its CSS classes. */
export function runs(text) {
  const found = [];
  let style = {};
  let from = 0;
  const take = (to) => to > from && found.push({ text: text.slice(from, to), classes: Object.values(style).join(" ") });
  for (const control of text.matchAll(CONTROLS)) {
    take(control.index);
    from = control.index + control[0].length;
    if (control[2] === "m" && /^[\d;:]*$/.test(control[1])) style = restyle(style, control[1]);
  }
  take(text.length);
  return found;
}

export const plain = (text) => String(text).replace(CONTROLS, "");
