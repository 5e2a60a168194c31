"""Routes that list the snapshots, and choose the one that every replica serves."""

from fastapi import APIRouter, Depends
from msgspec.structs import asdict

from onstream_api.context import Context
from onstream_api.routes.schemas import ModelInfo, Pinned
from onstream_core import control


def create_router(context: Context) -> APIRouter:
    router, guarded = APIRouter(tags=["models"]), [Depends(context.access)]

    @router.get("/models")
    async def models() -> list[ModelInfo]:
        """The snapshots that are kept, newest first."""
        catalogue, served = context.monitor.catalogue, context.models.announcement
        return [
            ModelInfo(**asdict(model), pinned=model == catalogue.pinned, serving=model == served)
            for model in reversed(catalogue.kept)
        ]

    @router.post("/models/{version}/pin", dependencies=guarded)
    def pin(version: int) -> Pinned:
        """Serve this snapshot until it is unpinned. Learning continues."""
        with context.write_gate.open() as bus:
            return Pinned(pinned=control.pin(bus, version).version)

    @router.post("/models/rollback", dependencies=guarded)
    def roll_back() -> Pinned:
        """Pin the model from before the last action that the served one has learned."""
        with context.write_gate.open() as bus:
            return Pinned(pinned=control.roll_back(bus).version)

    @router.delete("/models/pin", dependencies=guarded)
    def unpin() -> Pinned:
        """Serve the newest model again."""
        with context.write_gate.open() as bus:
            control.unpin(bus)
        return Pinned(pinned=None)

    return router
