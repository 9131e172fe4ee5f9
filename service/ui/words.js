// Numbers and times as text. Times are in UTC, as the service's are.

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

const formatter = (options) => new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", ...options });
const [DAY, CLOCK] = [formatter({ dateStyle: "medium" }), formatter({ timeStyle: "medium" })];
export const day = (time) => DAY.format(new Date(time));
export const clock = (time) => `${CLOCK.format(new Date(time))} UTC`;
export const moment = (time) => `${day(time)}, ${clock(time)}`;
