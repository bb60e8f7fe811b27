// Reads a trace with TraceEvent, and prints its CPU samples and the seconds that it took. Usage: CountRows TRACE stream|stacks
// "stream" only visits the events. "stacks" also resolves their stacks and names, as PerfView must and a report does.
using System.Diagnostics;
using Microsoft.Diagnostics.Tracing;
using Microsoft.Diagnostics.Tracing.Etlx;

var clock = Stopwatch.StartNew();
long samples = 0;
if (args[1] == "stream")
{
    using var source = new EventPipeEventSource(args[0]);
    source.Dynamic.All += row => samples += row.EventName == "cpu" ? 1 : 0;
    source.Process();
}
else
{
    using var log = new TraceLog(TraceLog.CreateFromEventPipeDataFile(args[0], "rows.etlx", new() { ConversionLog = TextWriter.Null }));
    foreach (TraceEvent row in log.Events) samples += row.EventName == "cpu" && row.CallStack() != null ? 1 : 0;
}
Console.WriteLine($"{samples} {clock.Elapsed.TotalSeconds}");
