// Asking the site.

const PATIENCE = 5000;

export class Refusal extends Error {}

export async function ask(path, signal) {
  const signals = [AbortSignal.timeout(PATIENCE), signal].filter(Boolean);
  // A password in the page's own address would make fetch refuse a relative one.
  const answer = await fetch(new URL(path, location.origin + location.pathname), { signal: AbortSignal.any(signals) });
  if (answer.ok) return answer.json();
  const isOurs = answer.headers.get("content-type")?.startsWith("text/plain");
  throw isOurs ? new Refusal((await answer.text()).trim()) : new Error(answer.statusText);
}

/** Run a step now and every few seconds, while the page is in view. The result runs it again at once. */
export function every(seconds, step) {
  let timer;
  async function run() {
    clearTimeout(timer);
    try {
      await step();
    } finally {
      clearTimeout(timer);
      if (!document.hidden) timer = setTimeout(run, seconds * 1000);
    }
  }
  document.addEventListener("visibilitychange", () => document.hidden || run());
  run();
  return run;
}
