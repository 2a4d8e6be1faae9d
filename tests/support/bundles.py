"""Edits finished bundles."""

from asrport.artifacts.manifest import file_records, read_manifest, write_manifest


def rehash(folder, without=()):
    manifest = read_manifest(folder)
    records = file_records(
        folder, [file.path for file in manifest.files if file.path not in without]
    )
    variants = {
        name: variant.model_copy(update={"files": [f for f in variant.files if f not in without]})
        for name, variant in manifest.variants.items()
    }
    write_manifest(folder, manifest.model_copy(update={"files": records, "variants": variants}))
