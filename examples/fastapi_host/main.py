"""A web app whose background jobs survive its restarts."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, HTTPException
from pydantic import PositiveInt

from pool import AsyncPool, NotFound, Refused, UsageError

pool = AsyncPool(Path(__file__).with_name("jobs.py"))


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with pool:  # resumes unfinished jobs on the way in, and drains them on the way out
        yield


api = FastAPI(lifespan=lifespan)


@api.post("/jobs", status_code=202)
async def submit_job(below: PositiveInt) -> dict:
    try:
        return {"id": await pool.submit("count_primes", below)}
    except Refused as error:
        raise HTTPException(503, str(error)) from None


@api.get("/jobs/{id}")
async def read_job(id: str) -> dict:
    try:
        job = await pool.describe(id)
    except (NotFound, UsageError) as error:
        raise HTTPException(404, str(error)) from None
    return {"status": job["status"], "progress": await pool.state(id), "result": job.get("result")}
