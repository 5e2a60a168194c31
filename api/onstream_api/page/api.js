const TIMEOUT = 15_000; // milliseconds

/** The reply's JSON. With a `body` it is a POST. Errors carry the server's own one-line message. */
export async function call(path, body) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/octet-stream", ...(token && { Authorization: `Bearer ${token}` }) };
  const options = { method: body ? "POST" : "GET", body, headers, signal: AbortSignal.timeout(TIMEOUT) };
  const reply = await fetch(path, options).catch(() => {
    throw new Error("the server cannot be reached");
  });
  if (reply.ok) return reply.json();
  if (reply.status === 401) {
    document.getElementById("unlock").hidden = false;
    throw new Error("This needs the API's token.");
  }
  const problem = await reply.json().catch(() => ({}));
  throw new Error(problem.detail ?? `the server answered ${reply.status}`);
}
