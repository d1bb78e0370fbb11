package dev.protolane.spark

import scala.util.Random

/** Records for the messages of kinds.proto, in any order, and sometimes damaged. */
private final class RandomRows(seed: Long) {
  private val random = new Random(seed)

  private def pick[T](choices: T*): T = choices(random.nextInt(choices.size))

  private def bytes(count: Int): Array[Byte] = Array.fill(count)(random.nextInt().toByte)

  private def varint(value: Long): Array[Byte] =
    if (value >>> 7 == 0) Array(value.toByte) else (value | 0x80).toByte +: varint(value >>> 7)

  private def number: Array[Byte] = varint(pick(0L, 1L, 1L, random.nextLong() >> random.nextInt(64)))

  private def delimited(field: Int, payload: Array[Byte]) =
    varint(field << 3 | 2) ++ varint(payload.length.toLong) ++ payload

  private def record(field: Int): Array[Byte] = field match {
    case 6 => varint(6 << 3 | 5) ++ bytes(4)
    case 7 => varint(7 << 3 | 1) ++ bytes(8)
    case 8 | 9 => delimited(field,
      if (random.nextInt(20) == 0) bytes(3) else pick("", "a", "\u6771").getBytes("UTF-8"))
    case 10 => delimited(field, number ++ number)
    case 11 | 12 | 13 | 19 => delimited(field, legacy)
    case 14 => delimited(field, record(1) ++ delimited(2, legacy))
    case 15 | 16 | 17 =>
      delimited(field, Array[Byte](8) ++ varint(pick(0L, -5L, 1700000000L)) ++ pick(Array[Byte](), record(2)))
    case 18 => delimited(field, delimited(1, "t/Legacy".getBytes) ++ delimited(2, legacy))
    case _ => varint(field.toLong << 3) ++ number
  }

  private def legacy: Array[Byte] = {
    val required = if (random.nextInt(30) > 0) Seq(1) else Nil
    (required ++ Seq.fill(random.nextInt(4))(pick(2, 3, 4, 5, 8))).flatMap(record).toArray
  }

  def damaged(row: Array[Byte]): Array[Byte] = random.nextInt(8) match {
    case 0 => row.take(random.nextInt(row.length + 1))
    case 1 if row.nonEmpty => row.updated(random.nextInt(row.length), random.nextInt().toByte)
    case _ => row
  }

  def rows(count: Int): Seq[Array[Byte]] =
    null +: Seq.fill(count)(damaged(Seq.fill(random.nextInt(9))(1 + random.nextInt(20)).flatMap(record).toArray))
}
