// Reads traces with TraceEvent, the library under PerfView, and prints what it sees: one line of JSON a file.
using System.Globalization;
using System.Text.Json;
using Microsoft.Diagnostics.Tracing;
using Microsoft.Diagnostics.Tracing.Analysis;
using Microsoft.Diagnostics.Tracing.Etlx;
using Etlx = Microsoft.Diagnostics.Tracing.Etlx;

using Stream stdout = Console.OpenStandardOutput();
foreach (string path in args)
{
    string etlx = Path.GetTempFileName();
    try
    {
        Etlx.TraceLog.CreateFromEventPipeDataFile(path, etlx, new TraceLogOptions { ConversionLog = TextWriter.Null });
        using var log = new Etlx.TraceLog(etlx);
        using (var json = new Utf8JsonWriter(stdout)) new Report(log, json).Write();
        stdout.WriteByte((byte)'\n');
    }
    catch (Exception error)
    {
        Console.Error.WriteLine($"{path}: {error}");
        return 1;
    }
    finally
    {
        File.Delete(etlx);
    }
}
return 0;

sealed class Report(Etlx.TraceLog log, Utf8JsonWriter json)
{
    readonly Dictionary<CallStackIndex, int> stackNumbers = new() { [CallStackIndex.Invalid] = 0 };

    public void Write()
    {
        json.WriteStartObject();
        json.WriteNumber("events_lost", log.EventsLost);
        json.WriteBoolean("in_time_order", log.FirstTimeInversion == EventIndex.Invalid);

        var source = log.Events.GetSource();
        source.NeedLoadedDotNetRuntimes();
        source.AllEvents += WriteEvent;
        json.WriteStartArray("events");
        source.Process();
        json.WriteEndArray();

        WriteStacks();
        WriteProcesses();
        WriteGcs(source);
        json.WriteEndObject();
    }

    void WriteEvent(TraceEvent e)
    {
        CallStackIndex stack = e.CallStackIndex();
        stackNumbers.TryAdd(stack, stackNumbers.Count);
        json.WriteStartObject();
        json.WriteString("name", $"{e.ProviderName}/{e.EventName}");
        json.WriteNumber("id", (int)e.ID);
        json.WriteNumber("version", e.Version);
        json.WriteNumber("pid", (uint)e.ProcessID);
        json.WriteNumber("tid", (uint)e.ThreadID);
        json.WriteNumber("cpu", e.ProcessorNumber);
        json.WriteNumber("ms", e.TimeStampRelativeMSec);
#pragma warning disable CS0618 // Discouraged, but it is the only time that compares across files.
        json.WriteNumber("ticks", e.TimeStampQPC);
        json.WriteNumber("stack_number", stackNumbers[stack]);
        if (e.ActivityID != Guid.Empty) json.WriteString("activity", e.ActivityID);
        if (e.RelatedActivityID != Guid.Empty) json.WriteString("related_activity", e.RelatedActivityID);
        if (e.ProviderName == "Universal.Events") json.WriteString("raw", Convert.ToHexString(e.EventData()));
        json.WriteStartObject("fields");
        for (int i = 0; i < e.PayloadNames.Length; i++) json.WriteString(e.PayloadNames[i], Field(e, i));
        json.WriteEndObject();
        json.WriteEndObject();
        if (json.BytesPending > 1 << 16) json.Flush();
    }

    // PayloadString groups digits and shows some numbers in hexadecimal, so it is kept for structures.
    static string Field(TraceEvent e, int index)
    {
        try
        {
            return e.PayloadValue(index) switch
            {
                string text => text,
                byte[] bytes => Convert.ToHexString(bytes),
                IFormattable value => value.ToString(null, CultureInfo.InvariantCulture),
                _ => e.PayloadString(index) ?? "",
            };
        }
        catch (Exception error)
        {
            return $"UNREADABLE: {error.Message}";
        }
    }

    // Root first. "?" stands for a name that the file does not give.
    void WriteStacks()
    {
        static string OrUnknown(string name) => string.IsNullOrEmpty(name) ? "?" : name;

        json.WriteStartArray("stacks");
        foreach (CallStackIndex index in stackNumbers.OrderBy(pair => pair.Value).Select(pair => pair.Key))
        {
            var frames = new Stack<TraceCodeAddress>();
            for (TraceCallStack stack = log.CallStacks[index]; stack != null; stack = stack.Caller) frames.Push(stack.CodeAddress);
            json.WriteStartArray();
            foreach (TraceCodeAddress code in frames) json.WriteStringValue($"{OrUnknown(code.ModuleName)}!{OrUnknown(code.FullMethodName)}");
            json.WriteEndArray();
        }
        json.WriteEndArray();
    }

    void WriteProcesses()
    {
        json.WriteStartArray("processes");
        foreach (Etlx.TraceProcess process in log.Processes)
        {
            json.WriteStartObject();
            json.WriteNumber("pid", (uint)process.ProcessID);
            json.WriteString("name", process.Name);
            json.WriteString("command_line", process.CommandLine ?? "");
            json.WriteEndObject();
        }
        json.WriteEndArray();
    }

    // What PerfView's GCStats view is made from.
    void WriteGcs(TraceEventDispatcher source)
    {
        json.WriteStartArray("gcs");
        foreach (var process in TraceProcessesExtensions.Processes(source))
        {
            // This also works each GC's figures out again, from all the events.
            var totals = process.LoadedDotNetRuntime()?.GC.Stats();
            foreach (var gc in process.LoadedDotNetRuntime()?.GC.GCs ?? [])
            {
                json.WriteStartObject();
                json.WriteNumber("pid", (uint)process.ProcessID);
                json.WriteNumber("number", gc.Number);
                json.WriteNumber("generation", gc.Generation);
                json.WriteString("reason", gc.Reason.ToString());
                json.WriteString("kind", gc.Type.ToString());
                json.WriteNumber("pause_ms", gc.PauseDurationMSec);
                json.WriteBoolean("is_complete", gc.IsComplete);
                json.WriteNumber("allocated_mb", gc.AllocedSinceLastGCMB);
                json.WriteNumber("process_pause_percent", totals.GetGCPauseTimePercentage());
                if (gc.HeapStats != null) json.WriteNumber("heap_after_mb", gc.HeapSizeAfterMB);
                json.WriteEndObject();
            }
        }
        json.WriteEndArray();
    }
}
