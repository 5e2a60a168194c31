const TIMEOUT = 15_000; // milliseconds

/** The reply's JSON. With a `body` it is a POST. Errors carry the server's own one-line message. */
export async function call(path, body) {
  const options = body ? { method: "POST", body, headers: { "Content-Type": "application/octet-stream" } } : {};
  const reply = await fetch(path, { ...options, signal: AbortSignal.timeout(TIMEOUT) }).catch(() => {
    throw new Error("the server cannot be reached");
  });
  if (reply.ok) return reply.json();
  const problem = await reply.json().catch(() => ({}));
  throw new Error(problem.detail ?? `the server answered ${reply.status}`);
}
