// Writes events of about 2 KB, up to 20,000 a second, to make a large trace.
using System.Diagnostics.Tracing;

using var source = new ChatterEvents();
string text = new('x', 1000);
Console.WriteLine("ready");
for (int number = 0; ; number++)
{
    source.Line(number, text);
    if (number % 20 == 0) Thread.Sleep(1);
}

[EventSource(Name = "Chatter")]
sealed class ChatterEvents : EventSource
{
    [Event(1)]
    public void Line(int number, string text) => WriteEvent(1, number, text);
}
