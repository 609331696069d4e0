"""Column types that behave the same on SQLite and PostgreSQL."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any

from sqlalchemy import JSON, BigInteger, DateTime, Dialect, Enum, Integer, MetaData, Text, TypeDecorator
from sqlalchemy.orm import DeclarativeBase, mapped_column

# Only INTEGER counts up by itself in SQLite, where it is 64 bits wide anyway.
ID = BigInteger().with_variant(Integer(), "sqlite")


class UtcTime(TypeDecorator[float]):
    """Unix seconds in Python, and a UTC timestamp in SQL."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: float | None, dialect: Dialect) -> datetime | None:
        return None if value is None else datetime.fromtimestamp(value, UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> float | None:
        return None if value is None else value.replace(tzinfo=value.tzinfo or UTC).timestamp()


class Words(TypeDecorator[str]):
    """Text from anywhere. PostgreSQL refuses NUL, and a cloud's error must never be what stops its own record."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\N{REPLACEMENT CHARACTER}")


Time = Annotated[float, mapped_column(UtcTime)]
Key = Annotated[int, mapped_column(ID, primary_key=True, sort_order=-1)]


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map = {  # noqa: RUF012
        str: Words,
        StrEnum: Enum(StrEnum, native_enum=False, length=32, values_callable=lambda kind: [m.value for m in kind]),
        dict[str, Any]: JSON,
        dict[str, str]: JSON,
        list[str]: JSON,
    }
