// Writes every type of field that an EventSource takes, when a file named "go" appears, and prints "done".
// Each event ends in the text "end", which reads right only if all before it had the right width.
using System.Diagnostics.Tracing;

var (manifest, described) = (new ManifestEvents(), new DescribedEvents());
var date = new DateTime(2024, 2, 29, 12, 0, 0, DateTimeKind.Utc);
var key = new Guid("aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee");
Console.WriteLine("ready");
while (!File.Exists("go")) Thread.Sleep(20);
foreach (IFieldEvents log in new IFieldEvents[] { manifest, described })
{
    log.Numbers(-1, 2, -3, 4, -5, 6, -7, ulong.MaxValue, 0.1f, 0.25, "end");
    log.Flags(true, false, "end");
    log.Others('é', date, key, (IntPtr)9, "end");
    log.Enums(Small.Two, Wide.Big, DayOfWeek.Friday, "end");
    log.Bytes([5, 6, 7], true, "end");
    log.Texts(null, "", "end");
    log.Early(new DateTime(1969, 7, 20, 20, 17, 0, DateTimeKind.Utc), "end");
}
var options = new EventSourceOptions { Level = EventLevel.Informational };
manifest.Write("Written", options, new { yes = true, no = false, inner = new { flag = true, count = 3 }, last = "end" });
described.Write("Arrays", options, new { numbers = new[] { 1, 2 }, flags = new[] { true, false }, last = "end" });
described.Write("Money", options, new { price = 1.5m, last = "end" });
described.Write("Span", options, new { span = TimeSpan.FromSeconds(1), last = "end" });
described.Write("Offset", options, new { moment = new DateTimeOffset(date), last = "end" });
described.Write("Optional", options, new { some = (int?)4, none = (int?)null, last = "end" });
described.Lists([1, 2], [true, false], "end");
described.Price(1.5m, "end");
described.Span(TimeSpan.FromSeconds(1), "end");
described.Pairs([new("k", "v")], true, "end");
described.Offset(new DateTimeOffset(date), "end");
described.Optional(4, null, "end");
for (int i = 0; i < 3; i++) manifest.Texts(new string('x', 40_000), "", "too large");
manifest.Flags(true, true, "end");
try { throw new Exception(); }
catch (Exception) { }
GC.Collect(2, GCCollectionMode.Aggressive, true, true);
Console.WriteLine("done");
Thread.Sleep(Timeout.Infinite);

enum Small : byte { Two = 2 }

enum Wide : long { Big = 1L << 40 }

interface IFieldEvents
{
    void Numbers(sbyte a, byte b, short c, ushort d, int e, uint f, long g, ulong h, float i, double j, string last);
    void Flags(bool yes, bool no, string last);
    void Others(char letter, DateTime date, Guid key, IntPtr pointer, string last);
    void Enums(Small small, Wide wide, DayOfWeek day, string last);
    void Bytes(byte[] bytes, bool yes, string last);
    void Texts(string none, string empty, string last);
    void Early(DateTime date, string last);
}

[EventSource(Name = "Fields-Manifest")]
sealed class ManifestEvents : EventSource, IFieldEvents
{
    [Event(1)]
    public void Numbers(sbyte a, byte b, short c, ushort d, int e, uint f, long g, ulong h, float i, double j, string last) =>
        WriteEvent(1, a, b, c, d, e, f, g, h, i, j, last);
    [Event(2)] public void Flags(bool yes, bool no, string last) => WriteEvent(2, yes, no, last);
    [Event(3)]
    public void Others(char letter, DateTime date, Guid key, IntPtr pointer, string last) => WriteEvent(3, letter, date, key, pointer, last);
    [Event(4)] public void Enums(Small small, Wide wide, DayOfWeek day, string last) => WriteEvent(4, small, wide, day, last);
    [Event(5)] public void Bytes(byte[] bytes, bool yes, string last) => WriteEvent(5, bytes, yes, last);
    [Event(6)] public void Texts(string none, string empty, string last) => WriteEvent(6, none, empty, last);
    [Event(7)] public void Early(DateTime date, string last) => WriteEvent(7, date, last);
}

[EventSource(Name = "Fields-Described")]
sealed class DescribedEvents() : EventSource(EventSourceSettings.EtwSelfDescribingEventFormat), IFieldEvents
{
    [Event(1)]
    public void Numbers(sbyte a, byte b, short c, ushort d, int e, uint f, long g, ulong h, float i, double j, string last) =>
        WriteEvent(1, a, b, c, d, e, f, g, h, i, j, last);
    [Event(2)] public void Flags(bool yes, bool no, string last) => WriteEvent(2, yes, no, last);
    [Event(3)]
    public void Others(char letter, DateTime date, Guid key, IntPtr pointer, string last) => WriteEvent(3, letter, date, key, pointer, last);
    [Event(4)] public void Enums(Small small, Wide wide, DayOfWeek day, string last) => WriteEvent(4, small, wide, day, last);
    [Event(5)] public void Bytes(byte[] bytes, bool yes, string last) => WriteEvent(5, bytes, yes, last);
    [Event(6)] public void Texts(string none, string empty, string last) => WriteEvent(6, none, empty, last);
    [Event(7)] public void Early(DateTime date, string last) => WriteEvent(7, date, last);
    [Event(8)] public void Lists(int[] numbers, bool[] flags, string last) => WriteEvent(8, numbers, flags, last);
    [Event(9)] public void Price(decimal price, string last) => WriteEvent(9, price, last);
    [Event(10)] public void Span(TimeSpan span, string last) => WriteEvent(10, span, last);
    [Event(11)]
    public void Pairs(IEnumerable<KeyValuePair<string, string>> pairs, bool yes, string last) => WriteEvent(11, pairs, yes, last);
    [Event(12)] public void Offset(DateTimeOffset moment, string last) => WriteEvent(12, moment, last);
    [Event(13)] public void Optional(int? some, int? none, string last) => WriteEvent(13, new object[] { some, none, last });
}
