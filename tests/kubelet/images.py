"""Makes the guest's container images as one OCI archive, since there is no registry.

An emulated processor takes minutes to hash and unpack the real layers. So a layer in the archive has only a file with
its name, and the guest's `load-images` moves its contents from /layers to where containerd has unpacked that."""

import hashlib
import io
import json
import tarfile
from pathlib import Path

from cluster import Object
from common import SYSTEM_PATH, VERSION, run
from runtime import programs_layer

OCI = "application/vnd.oci.image."


class Layout:
    """A folder in the OCI image layout, to which blobs are added."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / "blobs/sha256").mkdir(parents=True)
        (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def blob(self, kind: str, data: bytes) -> Object:
        digest = hashlib.sha256(data).hexdigest()
        (self.folder / "blobs/sha256" / digest).write_bytes(data)
        return {"mediaType": OCI + kind, "digest": f"sha256:{digest}", "size": len(data)}

    def layer(self, name: str) -> Object:
        data = io.BytesIO()
        with tarfile.open(fileobj=data, mode="w") as archive:
            archive.addfile(tarfile.TarInfo(f".{name}"))
        return self.blob("layer.v1.tar", data.getvalue())

    def image(self, name: str, layers: list[Object], **settings: object) -> Object:
        rootfs = {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]}
        config = {"architecture": "amd64", "os": "linux", "rootfs": rootfs, "config": settings}
        described = self.blob("config.v1+json", json.dumps(config).encode())
        manifest = {"schemaVersion": 2, "mediaType": OCI + "manifest.v1+json", "config": described, "layers": layers}
        stored = self.blob("manifest.v1+json", json.dumps(manifest).encode())
        return {**stored, "annotations": {"io.containerd.image.name": name}}


def add_images(root: Path, debian: Path, scratch: Path) -> None:
    """Adds the images to the guest's root. The project's image has the Dockerfile's files, user and environment."""
    (root / "layers").mkdir()
    run("cp", "-a", programs_layer(), root / "layers/programs")
    run("cp", "-a", debian, root / "layers/base")

    layout = Layout(scratch)
    base = layout.layer("base")
    programs = layout.layer("programs")
    path = f"PATH={SYSTEM_PATH}"
    environment = [path, "XDG_STATE_HOME=/var/lib", "LD_LIBRARY_PATH=/usr/local/nvidia/lib64"]
    images = [
        layout.image("test.invalid/pause:1", [base], Env=[path], Cmd=["sleep", "infinity"]),
        layout.image(f"test.invalid/gpuledger:{VERSION}", [base, programs], Env=environment, User="65532:65532"),
    ]
    (layout.folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": images}))
    run("tar", "-cf", root / "images.tar", "-C", layout.folder, "oci-layout", "index.json", "blobs")
