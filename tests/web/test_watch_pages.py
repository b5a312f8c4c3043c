def test_smoke(web, cast):
    for path in ("/alerts/", "/alerts/history/", "/alerts/rules/", "/idle/", "/idle/policies/normal/"):
        assert web.operator.get(path).status_code == 200
