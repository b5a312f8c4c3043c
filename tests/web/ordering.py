"""The order page as a browser holds it: what its fields show is what is sent."""

import io
import tarfile

from scheduler.jobs.models import Job
from tests.web.reading import Page


class OpenForm:
    def __init__(self, client, address):
        self._client, self._address = client, address
        self._take(client.get(address))

    def _take(self, response):
        assert response.status_code == 200, Page(response).text
        self.page = Page(response)
        shown = {field.name: field.value() for field in response.context["form"]}
        assert all(self.page.find(name=name) for name in shown)
        self.values = {name: str(value).replace("\n", "\r\n") for name, value in shown.items() if value}

    def send(self, **typed):
        return self._client.post(self._address, self.values | typed)

    def order(self, **typed):
        return ordered(self.send(**typed))

    def preview(self, **typed):
        self.values |= typed
        reply = self.send(action="preview").json()
        self.values["quote"] = reply["id"]
        return reply

    def switch(self, **typed):
        self._take(self.send(action="switch", **typed))


def ordered(response):
    assert response.status_code == 302, Page(response).text
    return Job.objects.get(pk=response.url.split("/")[2])


def packed(**files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return archive.getvalue()


def files_of(job):
    with job.upload.file.open("rb") as file, tarfile.open(fileobj=file) as tar:
        return {entry.name: tar.extractfile(entry).read() for entry in tar}
