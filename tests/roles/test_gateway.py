from portal.gateway import views
from scheduler.gateway.models import Endpoint
from tests.gateway.playing import apply_routes, fetch_routes, serve


def test_a_drain_is_confirmed_to_a_web_process_that_did_not_serve_the_routes(api, host, clock):
    views._recent.clear()
    apply_routes()
    from_long_ago = list(views._recent)
    clock.advance(10)
    serve(host, api.owner.submit(port=8000))
    Endpoint.objects.update(draining=True)
    routes = fetch_routes()

    views._recent.clear()
    views._recent.extend(from_long_ago)
    assert Endpoint.objects.get().routed
    apply_routes(routes)
    assert not Endpoint.objects.get().routed
