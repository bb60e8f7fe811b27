// Raises one event as the first thing that it does, and exits: a tool that attaches late misses it.
// Usage: Greeter NAME
using System.Diagnostics.Tracing;

GreeterEvents.Log.Greeted(args[0]);
Console.WriteLine($"greeted {args[0]}");

[EventSource(Name = "Greeter")]
sealed class GreeterEvents : EventSource
{
    public static readonly GreeterEvents Log = new();

    [Event(1)]
    public void Greeted(string name) => WriteEvent(1, name);
}
