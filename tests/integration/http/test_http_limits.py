"""Authentication, and the limits on request size, slow clients and connection count."""

from contextlib import suppress

import psutil

from tests.support.http import TOKEN, read_to_end
from tests.support.polling import wait_until
from tests.support.streams import COUNTER

AUTHENTICATED_ROUTES = [
    "GET /lifecycle/pre-stop",
    "POST /lifecycle/pre-stop",
    "POST /drain",
    "POST /resume",
    "POST /tasks/any",
    "GET /runs/counter",
    "GET /runs/counter/events",
    "POST /runs/counter/messages",
    "POST /runs/counter/resume",
    "POST /runs/counter/drain",
]
LARGE_HISTORY_APP = """
@app.stream
def large_history(run):
    for _ in range(16):
        run.append("x" * 2**20)
    run.checkpoint(1)
    run.sleep(1000)
"""


def is_connected(api, sock):
    connections = psutil.Process(api.pool.pid).net_connections("tcp")
    return any(connection.raddr == sock.getsockname() for connection in connections)


def test_the_api_requires_the_exact_token(harness, start_http_pool):
    harness.write_app(COUNTER)
    api = start_http_pool(env={"DRAINPOOL_TOKEN": f"{TOKEN}\n"})
    assert api.get("/runs/counter").status_code == 200
    del api.headers["Authorization"]
    for authorization in (None, b"Bearer", f"Bearer {TOKEN[:4]}", f"Bearer {TOKEN}x", f"Basic {TOKEN}", b"Bearer \xff"):
        for route in AUTHENTICATED_ROUTES:
            response = api.request(*route.split(), headers={"Authorization": authorization} if authorization else {})
            assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer"), (
                authorization,
                route,
            )
    assert [api.get(path).status_code for path in ("/livez", "/readyz", "/metrics")] == [200] * 3
    assert TOKEN not in api.pool.log


def test_the_api_is_disabled_without_a_token(harness, start_http_pool):
    harness.write_app(COUNTER)
    api = start_http_pool(env={"DRAINPOOL_TOKEN": ""})
    for route in AUTHENTICATED_ROUTES:
        response = api.request(*route.split(), headers={"Authorization": "Bearer"})
        assert response.status_code == 403 and "DRAINPOOL_TOKEN" in response.json()["error"]
    assert api.get("/readyz").status_code == 200


def test_large_requests_are_refused(harness, start_http_pool):
    harness.write_app(COUNTER)
    api = start_http_pool()
    url = "/runs/counter/messages"
    assert b" 413 " in api.start_request(f"POST {url}", f"Content-Length: {2**40}").recv(100)
    assert api.post(url, content=(b" " * 2**20 for _ in range(5))).status_code == 413
    assert api.post(url, content=b"1", headers={"Content-Encoding": "gzip"}).status_code == 415
    assert api.get("/livez", headers={"Cookie": "x" * 10_000}).status_code == 400
    assert api.post(url, json="x" * (4 * 2**20 - 2)).status_code == 202
    assert api.pool.terminate_and_wait() == 0
    assert sum(line["source"] == "message" for line in harness.client.history("counter")) == 1


def test_slow_clients_are_disconnected(harness, start_http_pool):
    harness.write_app(LARGE_HISTORY_APP)
    api = start_http_pool(CLIENT_TIMEOUT=1)
    wait_until(lambda: harness.client.state("large_history"))

    def try_request(status, *request, **options):
        """Return the socket if the response has `status`. On a busy machine this client may time out and must retry."""
        with suppress(ConnectionError):
            return status in (sock := api.start_request(*request, **options)).recv(100) and sock

    stalled_reader = wait_until(lambda: try_request(b" 200 ", "GET /runs/large_history/events"))
    idle_socket, partial_header_socket = api.open_socket(), api.open_socket(b"GET /livez HTTP/1.1\r\nHo")
    wait_until(lambda: try_request(b" 408 ", "POST /runs/large_history/messages", "Content-Length: 2", body=b"1"))
    assert read_to_end(idle_socket) == read_to_end(partial_header_socket) == ""
    wait_until(lambda: not is_connected(api, stalled_reader), "the stalled reader to be disconnected")


def test_stalled_clients_do_not_delay_a_stop(harness, start_http_pool):
    harness.write_app(LARGE_HISTORY_APP)
    api = start_http_pool(CLIENT_TIMEOUT=1000)  # An exit that waited for a client would time out the test.
    wait_until(lambda: harness.client.state("large_history"))
    api.open_socket(b"GET /li")
    api.start_request("POST /runs/large_history/messages", "Content-Length: 2", body=b"1")
    assert b" 200 " in api.start_request("GET /runs/large_history/events").recv(100)
    assert api.pool.terminate_and_wait() == 0


def test_probes_and_the_pre_stop_hook_work_at_the_connection_limit(harness, start_http_pool):
    harness.write_app(COUNTER)
    api = start_http_pool(MAX_REQUESTS=3, MAX_CONNECTIONS=6, CLIENT_TIMEOUT=1000)
    harness.wait_for_pid("counter")
    event_sockets = [api.start_request("GET /runs/counter/events") for _ in range(3)]
    assert all(b" 200 " in event_socket.recv(100) for event_socket in event_sockets)
    assert api.get("/runs/counter").status_code == 503
    idle_sockets = [api.open_socket() for _ in range(10)]
    assert read_to_end(idle_sockets[0]) == ""
    assert api.get("/readyz").status_code == 200
    assert all(is_connected(api, event_socket) for event_socket in event_sockets)
    assert api.get("/lifecycle/pre-stop").json()["active"] == 1


def test_disconnected_clients_leak_no_descriptors_or_threads(harness, start_http_pool):
    harness.write_app("""
        @app.task
        def long(run):
            write_marker("started")
            run.sleep(1000)
    """)
    api = start_http_pool()
    api.post("/tasks/long?id=job")
    harness.wait_for_marker("started")
    api.get("/runs/job")
    parent = psutil.Process(api.pool.pid)
    fd_count, thread_count = parent.num_fds(), parent.num_threads()
    client_sockets = [api.start_request(line) for line in ("GET /runs/job/events", "POST /tasks/long?id=job&wait") * 5]
    wait_until(lambda: parent.num_threads() >= thread_count + 5, "the requests to block")
    for client_socket in client_sockets:
        client_socket.close()
    wait_until(
        lambda: parent.num_fds() <= fd_count and parent.num_threads() <= thread_count,
        "their descriptors and threads to be released",
    )
    assert harness.get_run_status("job")["status"] == "running"
